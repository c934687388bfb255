/* zlib's CRC-32, a 64-bit word at a time. */
#ifndef STEPSCOPE_CRC32_H
#define STEPSCOPE_CRC32_H

#include <stdint.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The native recorder stores words as they are in memory, and the format is little-endian."
#endif

extern uint32_t crc_table[8][256];

void crc_prepare(void);

/* `state` is the complement of the checksum so far. */
static inline uint32_t crc_add(uint32_t state, uint64_t word) {
    word ^= state;
    return crc_table[7][word & 0xff] ^ crc_table[6][word >> 8 & 0xff] ^
           crc_table[5][word >> 16 & 0xff] ^ crc_table[4][word >> 24 & 0xff] ^
           crc_table[3][word >> 32 & 0xff] ^ crc_table[2][word >> 40 & 0xff] ^
           crc_table[1][word >> 48 & 0xff] ^ crc_table[0][word >> 56];
}

#endif
