/* A label in the form that is copied into the stream. */
#ifndef STEPSCOPE_LABEL_H
#define STEPSCOPE_LABEL_H

#include "stepscope_recorder.h"

/* Each chunk defines the labels that it uses. So there is no table of names to grow, and the
 * oldest chunks can be dropped without harm to the rest. */
struct StepscopeLabel {
    uint64_t chunk; /* the last chunk that defined it, */
    uint64_t id;    /* and its number there */
    size_t size;
    char bytes[];
};

enum { LABEL_FIXED_SIZE = 14, LONGEST_LABEL = LABEL_FIXED_SIZE + 3 * STEPSCOPE_LONGEST_NAME };

StepscopeLabel *label_new(StepscopeText name, StepscopeText domain, StepscopeText category,
                          uint32_t category_number, uint32_t color);

/* From what encode_label in _format.py returns. */
StepscopeLabel *label_from_encoded(StepscopeText encoded);

void label_free(StepscopeLabel *label);

#endif
