#include "capture_names.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define OPAQUE 0xFF000000u

typedef struct Category {
    struct Category *next;
    uint32_t number;
    char name[];
} Category;

struct Domain {
    Domain *next;
    _Atomic(Category *) categories;
    const char *name;
};

static Domain default_domain = {.name = ""};
static _Atomic(Domain *) domains;

Domain *domain_named(const char *name) {
    if (name == NULL || *name == '\0') {
        return NULL;
    }
    for (Domain *domain = domains; domain; domain = domain->next) {
        if (strcmp(domain->name, name) == 0) {
            return domain;
        }
    }
    Domain *domain = calloc(1, sizeof *domain + strlen(name) + 1);
    if (domain) {
        domain->name = strcpy((char *)(domain + 1), name);
        while (!atomic_compare_exchange_weak(&domains, &domain->next, domain)) {
        }
    }
    return domain;
}

static const char *category_name(const Domain *domain, uint32_t number) {
    for (Category *each = number ? domain->categories : NULL; each; each = each->next) {
        if (each->number == number) {
            return each->name;
        }
    }
    return "";
}

void domain_name_category(Domain *domain, uint32_t number, const char *name) {
    domain = domain ? domain : &default_domain;
    if (name == NULL || number == 0 || strcmp(category_name(domain, number), name) == 0) {
        return;
    }
    Category *category = calloc(1, sizeof *category + strlen(name) + 1);
    if (category) {
        category->number = number;
        strcpy(category->name, name);
        while (!atomic_compare_exchange_weak(&domain->categories, &category->next, category)) {
        }
    }
}

/* The C library's own conversion depends on the locale, which is often plain ASCII. */
const char *narrow(const wchar_t *text, NameBuffer buffer) {
    static const unsigned char leads[] = {0x00, 0xC0, 0xE0, 0xF0};
    char *next = buffer;
    for (; text && *text && next + 4 < buffer + sizeof(NameBuffer); text++) {
        uint32_t point = (uint32_t)*text <= 0x10FFFF ? (uint32_t)*text : 0xFFFD;
        int rest = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
        *next++ = (char)(leads[rest] | point >> 6 * rest);
        while (rest--) {
            *next++ = (char)(0x80 | (point >> 6 * rest & 0x3F));
        }
    }
    *next = '\0';
    return buffer;
}

static StepscopeText text_of(const char *string) {
    return (StepscopeText){string, strnlen(string, STEPSCOPE_LONGEST_NAME)};
}

static Name *name_new(const Name *wanted, StepscopeText text) {
    Name *name = malloc(sizeof *name + text.size);
    if (name == NULL) {
        return NULL;
    }
    *name = *wanted;
    memcpy(name->text, text.bytes, text.size);
    name->label = recorder->label_new(text, text_of(name->domain->name), text_of(name->category),
                                      name->category_number, name->color);
    if (name->label == NULL) {
        free(name);
        return NULL;
    }
    return name;
}

void name_release(Name *name) {
    if (name && --name->users == 0) {
        recorder->label_free(name->label);
        free(name);
    }
}

static Name *look_up(NameCache *cache, const Name *wanted, StepscopeText text) {
    uint64_t hash = (uintptr_t)wanted->domain + wanted->category_number + wanted->color;
    for (size_t i = 0; i < text.size; i++) {
        hash = hash * 31 + (unsigned char)text.bytes[i];
    }
    Name **slot = &cache->slots[(hash * HASH_MULTIPLIER >> 32) % CACHED_NAMES], *name = *slot;
    if (name && name->domain == wanted->domain && name->category == wanted->category &&
        name->category_number == wanted->category_number && name->color == wanted->color &&
        name->size == text.size && memcmp(name->text, text.bytes, text.size) == 0) {
        return name;
    }
    name_release(name);
    return *slot = name_new(wanted, text);
}

Name *name_of(NameCache *cache, const Domain *domain, const NvtxEvent *event) {
    NameBuffer buffer;
    const char *message = NULL;
    if (event->message_type == NVTX_WIDE) {
        message = narrow(event->message, buffer);
    } else if (event->message_type == NVTX_NARROW || event->message_type == NVTX_REGISTERED) {
        message = event->message; /* The handles that we give out are copies of the strings. */
    }
    StepscopeText text = text_of(message ? message : "");
    Name wanted = {.users = 1,
                   .domain = domain ? domain : &default_domain,
                   .category_number = event->category,
                   .size = text.size};
    wanted.category = category_name(wanted.domain, event->category);
    if (event->color_type == NVTX_ARGB) {
        wanted.color = event->color & OPAQUE ? event->color : event->color | OPAQUE;
    }
    return look_up(cache, &wanted, text);
}
