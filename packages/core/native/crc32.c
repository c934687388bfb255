#include "crc32.h"

uint32_t crc_table[8][256];

void crc_prepare(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t state = byte;
        for (int shift = 0; shift < 8; shift++) {
            for (int bit = 0; bit < 8; bit++) {
                state = state >> 1 ^ (state & 1 ? 0xedb88320 : 0);
            }
            crc_table[shift][byte] = state;
        }
    }
}
