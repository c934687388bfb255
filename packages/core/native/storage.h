/* Where events go: mapped segment files, or blocks of memory that a Python thread writes out.
 * The caller holds the stream's lock. Functions that return an int give 0 or an errno. */
#ifndef STEPSCOPE_STORAGE_H
#define STEPSCOPE_STORAGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Block {
    struct Block *next;
    size_t size; /* in bytes, once it is queued */
    uint64_t words[];
} Block;

/* See Segments in segments.py, which has the same rules for sizes and for the cap. */
typedef struct {
    char *stem;   /* NULL for blocks of memory */
    char *header; /* begins every file; a whole number of words */
    size_t header_size;
    size_t full_size;
    uint32_t kept;
    uint32_t next_number;
} Segments;

typedef struct {
    Segments segments;
    uint64_t *cursor, *limit; /* the free room */
    void *memory;             /* the current mapping or block, if any */
    Block *oldest, *newest;
    size_t queued;
} Storage;

/* A store to a mapped page with no disk behind it raises SIGBUS, so reserve the space first. */
int storage_reserve(int file, size_t start, size_t size);

/* Moves on to fresh, zeroed room for at least `words`. */
int storage_advance(Storage *storage, size_t words);

/* Fails if the current file has been deleted, which writing to a mapping would not notice. */
int storage_check(const Storage *storage);

/* Has the kernel prepare the next `words` of room at once, not one fault at a time. */
void storage_prefault(const Storage *storage, size_t words);

/* Finishes the current room: trims its file, or queues its block. */
void storage_finish(Storage *storage);

/* Hands over the queued blocks, oldest first. The caller frees them. */
Block *storage_take(Storage *storage);

/* Frees everything, and leaves the files as they are: after a fork they are the parent's. */
void storage_abandon(Storage *storage);

#endif
