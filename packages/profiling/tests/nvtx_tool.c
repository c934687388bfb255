/* An NVTX tool, as Nsight is one. It writes a line for each event to the file that NVTX_TOOL_LOG
 * names, with tabs between the kind, domain, message, category, colour and payload. Without that
 * variable it does nothing, which is what the benchmark wants. */
#include <nvtx3/nvToolsExtCounters.h>

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int log_file = -1;
static const char *categories[64];

static const char *text(const void *handle) {
    return handle ? handle : "";
}

static void write_event(const char *kind, const char *domain, const nvtxEventAttributes_t *event) {
    if (log_file < 0) {
        return;
    }
    char category[64], payload[64] = "";
    if (event->category < 64 && categories[event->category]) {
        snprintf(category, sizeof category, "%s", categories[event->category]);
    } else {
        snprintf(category, sizeof category, "%u", event->category);
    }
    if (event->payloadType == NVTX_PAYLOAD_TYPE_INT64) {
        snprintf(payload, sizeof payload, "%lld", (long long)event->payload.llValue);
    } else if (event->payloadType == NVTX_PAYLOAD_TYPE_DOUBLE) {
        snprintf(payload, sizeof payload, "%g", event->payload.dValue);
    } else if (event->payloadType != NVTX_PAYLOAD_UNKNOWN) {
        const nvtxPayloadData_t *data = (const nvtxPayloadData_t *)event->payload.ullValue;
        snprintf(payload, sizeof payload, "%zu bytes", data->size);
    }
    dprintf(log_file, "%s\t%s\t%s\t%s\t%08x\t%s\n", kind, text(domain),
            event->messageType ? text(event->message.registered) : "", category, event->color,
            payload);
}

static void mark(const char *domain, const nvtxEventAttributes_t *event) {
    write_event("mark", domain, event);
}

static int push(const char *domain, const nvtxEventAttributes_t *event) {
    write_event("push", domain, event);
    return 0;
}

static int pop(const char *domain) {
    return log_file < 0 ? 0 : dprintf(log_file, "pop\t%s\n", text(domain));
}

/* A range's id is its registered message. */
static const void *start(const char *domain, const nvtxEventAttributes_t *event) {
    write_event("start", domain, event);
    return event->message.registered;
}

static void end(const char *domain, const char *id) {
    dprintf(log_file, "end\t%s\t%s\n", text(domain), text(id));
}

static char *register_string(const char *domain, const char *string) {
    return strdup(string);
}

static void name_category(const char *domain, uint32_t number, const char *name) {
    categories[number % 64] = strdup(name);
}

static char *register_counter(const char *domain, const nvtxCounterAttr_t *counter) {
    return strdup(counter->name);
}

static void sample(const char *domain, const char *counter, double value) {
    dprintf(log_file, "sample\t%s\t%s\t%g\n", text(domain), counter, value);
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table;
    unsigned size;
    callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
#define SET(name, function) *table[NVTX_CBID_CORE2_##name] = (NvtxFunctionPointer)function
    SET(DomainMarkEx, mark);
    SET(DomainRangePushEx, push);
    SET(DomainRangePop, pop);
    SET(DomainRangeStartEx, start);
    SET(DomainRangeEnd, end);
    SET(DomainRegisterStringA, register_string);
    SET(DomainNameCategoryA, name_category);
    SET(DomainCreateA, strdup);
    const char *path = getenv("NVTX_TOOL_LOG");
    if (path && log_file < 0) {
        log_file = open(path, O_WRONLY | O_CREAT | O_APPEND, 0600);
    }
    return 1;
}

int InitializeInjectionNvtxExtension(nvtxExtModuleInfo_t *module) {
    if (module->moduleId == NVTX_EXT_COUNTERS_MODULEID) {
        intptr_t *slots = module->segments->functionSlots;
        slots[NVTX3EXT_CBID_nvtxCounterRegister] = (intptr_t)register_counter;
        slots[NVTX3EXT_CBID_nvtxCounterSampleFloat64] = (intptr_t)sample;
    }
    return 1;
}
