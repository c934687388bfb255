/* Other people's NVTX marks and ranges, written to the recorder. Nothing here needs the GIL. */
#ifndef STEPSCOPE_CAPTURE_EVENTS_H
#define STEPSCOPE_CAPTURE_EVENTS_H

#include "capture_names.h"

/* Returns 0, or an errno. */
int capture_prepare(void);

void capture_mark(Domain *domain, const NvtxEvent *event);
uint64_t capture_start(Domain *domain, const NvtxEvent *event);
void capture_end(Domain *domain, uint64_t id);

/* These return the range's depth in its domain, from 0, or -1. */
int capture_push(Domain *domain, const NvtxEvent *event);
int capture_pop(Domain *domain);

#endif
