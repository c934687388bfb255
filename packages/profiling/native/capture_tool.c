/* Makes this library an NVTX tool. Each library that uses NVTX loads the file that
 * NVTX_INJECTION64_PATH names, and lets it fill in a table of functions.
 *
 * In a Python that has imported us, that is this same copy, which knows the recorder. A program
 * with no Python in it cannot resolve our symbols, so there NVTX stays off, as if no tool were
 * named.
 */
#include "capture_events.h"

#include <string.h>

#define TEXT(type, text)                                                                           \
    &(NvtxEvent){.size = sizeof(NvtxEvent), .message_type = type, .message = text}

/* The default domain's calls come in three forms: with attributes, a string or a wide string. */
#define IN_DEFAULT_DOMAIN(result, name, call)                                                      \
    static result name##_event(const NvtxEvent *event) {                                           \
        return call(NULL, event);                                                                  \
    }                                                                                              \
    static result name##_narrow(const char *text) {                                                \
        return call(NULL, TEXT(NVTX_NARROW, text));                                                \
    }                                                                                              \
    static result name##_wide(const wchar_t *text) {                                               \
        return call(NULL, TEXT(NVTX_WIDE, text));                                                  \
    }

IN_DEFAULT_DOMAIN(void, mark, capture_mark)
IN_DEFAULT_DOMAIN(uint64_t, start, capture_start)
IN_DEFAULT_DOMAIN(int, push, capture_push)

static void end(uint64_t id) {
    capture_end(NULL, id);
}

static int pop(void) {
    return capture_pop(NULL);
}

static void domain_name_category_wide(Domain *domain, uint32_t number, const wchar_t *name) {
    domain_name_category(domain, number, narrow(name, (NameBuffer){0}));
}

static void name_category(uint32_t number, const char *name) {
    domain_name_category(NULL, number, name);
}

static void name_category_wide(uint32_t number, const wchar_t *name) {
    domain_name_category_wide(NULL, number, name);
}

/* NVTX has no call to give a registered string back, so the copy is for good. */
static char *register_string(Domain *Py_UNUSED(domain), const char *text) {
    return text ? strndup(text, STEPSCOPE_LONGEST_NAME) : NULL;
}

static char *register_wide_string(Domain *domain, const wchar_t *text) {
    return register_string(domain, narrow(text, (NameBuffer){0}));
}

static Domain *domain_named_wide(const wchar_t *name) {
    return domain_named(narrow(name, (NameBuffer){0}));
}

/* The positions are NVTX's callback ids. It turns those that we leave out into no-ops. */
static void *const core_functions[] = {
    [1] = mark_event,          [2] = mark_narrow, [3] = mark_wide, [4] = start_event,
    [5] = start_narrow,        [6] = start_wide,  [7] = end,       [8] = push_event,
    [9] = push_narrow,         [10] = push_wide,  [11] = pop,      [12] = name_category,
    [13] = name_category_wide,
};

static void *const domain_functions[] = {
    [1] = capture_mark,
    [2] = capture_start,
    [3] = capture_end,
    [4] = capture_push,
    [5] = capture_pop,
    [8] = domain_name_category,
    [9] = domain_name_category_wide,
    [10] = register_string,
    [11] = register_wide_string,
    [12] = domain_named,
    [13] = domain_named_wide,
};

static void install(const NvtxCallbacks *callbacks, int module, void *const *functions,
                    size_t count) {
    NvtxFunction **places;
    unsigned known;
    if (callbacks->get_places(module, &places, &known)) {
        for (size_t id = 1; id < count && id < known; id++) {
            if (functions[id] && places[id]) {
                *places[id] = (NvtxFunction)functions[id];
            }
        }
    }
}

__attribute__((visibility("default"))) int
InitializeInjectionNvtx2(const void *(*get_table)(uint32_t id)) {
    const NvtxCallbacks *callbacks = get_table(NVTX_CALLBACKS_TABLE);
    if (callbacks == NULL || callbacks->size < sizeof *callbacks || capture_prepare() != 0) {
        return 0;
    }
    install(callbacks, NVTX_CORE, core_functions, sizeof core_functions / sizeof(void *));
    install(callbacks, NVTX_DOMAINS, domain_functions, sizeof domain_functions / sizeof(void *));
    return 1;
}
