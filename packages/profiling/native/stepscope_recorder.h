/* The recorder's API for native callers. Copy this file: nothing needs to link against core.
 *
 * The capsule `stepscope.core.plugin.native_api` (None where the Python twin runs) holds a
 * StepscopeRecorder. Later versions only append fields, so check `version >=` the one you need.
 * Only `name_thread` needs the GIL. No function is safe in a signal handler.
 */
#ifndef STEPSCOPE_RECORDER_H
#define STEPSCOPE_RECORDER_H

#include <stddef.h>
#include <stdint.h>

#define STEPSCOPE_RECORDER_CAPSULE "stepscope.core.plugin.native_api"
#define STEPSCOPE_RECORDER_VERSION 1

#define STEPSCOPE_LONGEST_NAME 4096    /* bytes; a longer name, domain or category is cut */
#define STEPSCOPE_LONGEST_VALUE 200000 /* bytes; a longer JSON value is left out */

typedef enum {
    STEPSCOPE_BEGIN = 3,
    STEPSCOPE_END = 4, /* closes the innermost equal label of this thread and task */
    STEPSCOPE_MARK = 5,
    STEPSCOPE_COUNTER = 6,
    STEPSCOPE_LOG = 7,
    STEPSCOPE_START = 8,
    STEPSCOPE_STOP = 9, /* takes no label */
    STEPSCOPE_PHASE = 10,
    STEPSCOPE_RENAME_PHASE = 11,
} StepscopeKind;

typedef enum { STEPSCOPE_INTEGER = 1, STEPSCOPE_FLOAT = 2, STEPSCOPE_JSON = 3 } StepscopeType;

/* UTF-8, with no terminator needed. */
typedef struct {
    const char *bytes;
    size_t size;
} StepscopeText;

typedef struct {
    StepscopeType type;
    union {
        int64_t integer;
        double real;
        StepscopeText json;
    };
} StepscopeValue;

typedef struct StepscopeLabel StepscopeLabel;

typedef struct {
    uint32_t version;

    /* Non-zero while events are kept. Reading it first saves a call. */
    const volatile int *recording;

    /* A label belongs to its caller, and serves any thread and any recording. The category is
     * its text if that is not empty, else its number if that is not 0. The colour is ARGB, or 0.
     * Returns NULL when memory runs out. */
    StepscopeLabel *(*label_new)(StepscopeText name, StepscopeText domain, StepscopeText category,
                                 uint32_t category_number, uint32_t color);
    void (*label_free)(StepscopeLabel *label);

    /* Stamps and writes an event. `value` may be NULL. For START and STOP, `key` is the range's
     * id. For the rest it is a number for the asyncio task, or 0. */
    void (*write)(StepscopeKind kind, StepscopeLabel *label, uint64_t key,
                  const StepscopeValue *value);

    /* An id for START and STOP that no other caller in the process gets. */
    uint64_t (*next_id)(void);

    /* Gives this thread its Python name, in place of the system's. Call it with the GIL before
     * `write`; it returns at once after the first time. Returns -1 with an exception set. */
    int (*name_thread)(void);
} StepscopeRecorder;

#endif
