#include "cache.h"

#include <string.h>

/* Open addressing, never over half full. A program that formats its names fills it, and then it
 * starts again from empty. */
enum { SLOT_BITS = 13, SLOTS = 1 << SLOT_BITS, MOST = SLOTS / 2 };

static struct {
    uint64_t hash;
    Annotation *annotation;
} slots[SLOTS];
static size_t count;

/* In front of that, by address: a call site passes the same constants each time, so
 * most need no hashing. These are borrowed from `slots`. */
enum { RECENT_BITS = 8 };
static Annotation *recent[1 << RECENT_BITS];

/* Only exact built-in types are keys, so that no Python code runs while the table is being read. */
static inline bool hash_fields(PyObject *const *fields, uint64_t *hash) {
    *hash = 0;
    for (int i = 0; i < PAYLOAD; i++) {
        if (fields[i] != Py_None) {
            if (!PyUnicode_CheckExact(fields[i]) && !PyLong_CheckExact(fields[i])) {
                return false;
            }
            *hash = (*hash + (uint64_t)PyObject_Hash(fields[i]) + (uint64_t)i) * HASH_MULTIPLIER;
        }
    }
    return true;
}

static inline bool has_fields(const Annotation *annotation, PyObject *const *fields) {
    for (int i = 0; i < PAYLOAD; i++) {
        PyObject *kept = annotation->fields[i];
        if (kept != fields[i] && PyObject_RichCompareBool(kept, fields[i], Py_EQ) != 1) {
            return false;
        }
    }
    return true;
}

/* The slot that holds these fields, or else the empty one where they belong. */
static inline size_t find(uint64_t hash, PyObject *const *fields) {
    size_t at = hash >> (64 - SLOT_BITS);
    while (slots[at].annotation &&
           !(slots[at].hash == hash && has_fields(slots[at].annotation, fields))) {
        at = (at + 1) % SLOTS;
    }
    return at;
}

static void empty(void) {
    memset(recent, 0, sizeof recent);
    for (size_t at = 0; at < SLOTS; at++) {
        Annotation *annotation = slots[at].annotation;
        if (annotation) {
            slots[at].annotation = NULL;
            count--;
            annotation_unbind(annotation);
            Py_DECREF(annotation);
        }
    }
}

static Annotation *add(uint64_t hash, PyObject *const *fields) {
    Annotation *annotation = annotation_new(fields);
    if (annotation == NULL || annotation_bind(annotation) < 0) {
        Py_XDECREF((PyObject *)annotation);
        return NULL;
    }
    if (count >= MOST) {
        empty();
    }
    size_t at = find(hash, fields);
    if (slots[at].annotation) { /* Another thread added it while Python checked the fields. */
        annotation_unbind(annotation);
    } else {
        slots[at].hash = hash;
        slots[at].annotation = (Annotation *)Py_NewRef((PyObject *)annotation);
        count++;
    }
    return annotation;
}

static __attribute__((noinline)) Annotation *look_up(PyObject *const *fields,
                                                     Annotation **shortcut) {
    uint64_t hash;
    if (!hash_fields(fields, &hash)) {
        return annotation_new(fields);
    }
    Annotation *found = *shortcut = slots[find(hash, fields)].annotation;
    return found ? (Annotation *)Py_NewRef((PyObject *)found) : add(hash, fields);
}

HOT Annotation *cache_get(PyObject *const *fields) {
    uintptr_t address = (uintptr_t)fields[MESSAGE] + (uintptr_t)fields[COLOR];
    Annotation **shortcut = &recent[address * HASH_MULTIPLIER >> (64 - RECENT_BITS)];
    Annotation *found = *shortcut;
    if (found && found->fields[MESSAGE] == fields[MESSAGE] &&
        found->fields[COLOR] == fields[COLOR] && found->fields[DOMAIN] == fields[DOMAIN] &&
        found->fields[CATEGORY] == fields[CATEGORY]) {
        return (Annotation *)Py_NewRef((PyObject *)found);
    }
    return look_up(fields, shortcut);
}
