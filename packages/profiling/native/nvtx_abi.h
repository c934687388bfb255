/* As much of NVTX's binary interface as a tool needs. The tests call it through NVIDIA's headers.
 */
#ifndef STEPSCOPE_NVTX_ABI_H
#define STEPSCOPE_NVTX_ABI_H

#include <stddef.h>
#include <stdint.h>

enum { NVTX_CALLBACKS_TABLE = 1, NVTX_CORE = 1, NVTX_DOMAINS = 5, NVTX_ARGB = 1 };
enum { NVTX_NARROW = 1, NVTX_WIDE, NVTX_REGISTERED };
enum { NVTX_UINT64 = 1, NVTX_INT64, NVTX_DOUBLE, NVTX_UINT32, NVTX_INT32, NVTX_FLOAT };

typedef struct {
    uint16_t version, size;
    uint32_t category;
    int32_t color_type;
    uint32_t color;
    int32_t payload_type, reserved;
    union {
        uint64_t uint64;
        int64_t int64;
        double real64;
        uint32_t uint32;
        int32_t int32;
        float real32;
    } payload;
    int32_t message_type;
    const void *message;
} NvtxEvent;

typedef void (*NvtxFunction)(void);

typedef struct {
    size_t size;
    /* Gives the places where a module keeps its function pointers. Place 0 is unused. */
    int (*get_places)(int module, NvtxFunction ***places, unsigned *count);
} NvtxCallbacks;

#endif
