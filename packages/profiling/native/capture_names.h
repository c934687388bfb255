/* The names in other people's NVTX calls, as the recorder's labels. Nothing here needs the GIL or
 * takes a lock, so any thread may call it, and the process may fork at any time. */
#ifndef STEPSCOPE_CAPTURE_NAMES_H
#define STEPSCOPE_CAPTURE_NAMES_H

#include <wchar.h>

#include "hooks.h"
#include "nvtx_abi.h"

/* Libraries keep their handles for good, so domains and category names are never freed. */
typedef struct Domain Domain;

/* NULL is the default domain. It is also what is left when memory runs out. */
Domain *domain_named(const char *name);
void domain_name_category(Domain *domain, uint32_t number, const char *name);

/* Writes as much of `text` as fits, as UTF-8 with a terminator, and returns `buffer`. */
typedef char NameBuffer[STEPSCOPE_LONGEST_NAME + 1];
const char *narrow(const wchar_t *text, NameBuffer buffer);

/* A label that one thread has used. Its cache and its open ranges each count as a user. */
typedef struct {
    size_t users;
    StepscopeLabel *label;
    const Domain *domain;
    const char *category;
    uint32_t category_number, color;
    size_t size;
    char text[];
} Name;

enum { CACHED_NAMES = 256 };
typedef struct {
    Name *slots[CACHED_NAMES];
} NameCache;

/* The cache's own reference, good until its next use. NULL when memory runs out. */
Name *name_of(NameCache *cache, const Domain *domain, const NvtxEvent *event);
void name_release(Name *name);

#endif
