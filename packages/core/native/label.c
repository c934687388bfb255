#include "label.h"

#include <stdlib.h>
#include <string.h>

static StepscopeLabel *allocate(size_t size) {
    StepscopeLabel *label = calloc(1, sizeof(StepscopeLabel) + size);
    if (label) {
        label->size = size;
    }
    return label;
}

StepscopeLabel *label_new(StepscopeText name, StepscopeText domain, StepscopeText category,
                          uint32_t category_number, uint32_t color) {
    const StepscopeText texts[] = {name, domain, category};
    uint16_t sizes[3];
    size_t total = LABEL_FIXED_SIZE;
    for (int i = 0; i < 3; i++) {
        size_t size = texts[i].size;
        sizes[i] = (uint16_t)(size < STEPSCOPE_LONGEST_NAME ? size : STEPSCOPE_LONGEST_NAME);
        total += sizes[i];
    }
    StepscopeLabel *label = allocate(total);
    if (label == NULL) {
        return NULL;
    }
    char *next = mempcpy(label->bytes, &color, sizeof color);
    next = mempcpy(next, &category_number, sizeof category_number);
    next = mempcpy(next, sizes, sizeof sizes);
    for (int i = 0; i < 3; i++) {
        if (sizes[i]) {
            next = mempcpy(next, texts[i].bytes, sizes[i]);
        }
    }
    return label;
}

StepscopeLabel *label_from_encoded(StepscopeText encoded) {
    StepscopeLabel *label = allocate(encoded.size);
    if (label) {
        memcpy(label->bytes, encoded.bytes, encoded.size);
    }
    return label;
}

void label_free(StepscopeLabel *label) {
    free(label);
}
