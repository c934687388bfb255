#include "storage.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    FIRST_SIZE = 16 << 10,
    BLOCK_SIZE = 224 << 10,
    MOST_QUEUED = 256, /* blocks; past this the disk is not keeping up, and the oldest go */
};

static size_t segment_size(const Segments *segments, uint32_t number) {
    size_t ramp = (size_t)FIRST_SIZE << (number < 16 ? number : 16);
    return ramp < segments->full_size ? ramp : segments->full_size;
}

static int segment_path(const Segments *segments, uint32_t number, char path[PATH_MAX]) {
    int length = snprintf(path, PATH_MAX, "%s.%06u.events", segments->stem, number);
    return length < 0 || length >= PATH_MAX ? ENAMETOOLONG : 0;
}

/* Takes the next number, and deletes what it pushes past the cap. */
static uint32_t claim_number(Segments *segments) {
    uint32_t number = segments->next_number++;
    uint32_t small = (uint32_t)__builtin_ctzl(segments->full_size / FIRST_SIZE);
    uint32_t first_over = small + segments->kept - 1;
    if (number >= first_over) {
        uint32_t last = number - segments->kept;
        for (uint32_t old = number == first_over ? 0 : last; old <= last; old++) {
            char path[PATH_MAX];
            if (segment_path(segments, old, path) == 0) {
                unlink(path);
            }
        }
    }
    return number;
}

static int create_file(char *path) {
    char *slash = strrchr(path, '/');
    *slash = '\0';
    mkdir(path, 0777); /* If this fails and matters, open says why. */
    *slash = '/';
    return open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
}

int storage_reserve(int file, size_t start, size_t size) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && start + size > limit.rlim_cur) {
        return EFBIG; /* Trying would raise SIGXFSZ. */
    }
    int error;
    do {
        error = posix_fallocate(file, (off_t)start, (off_t)size);
    } while (error == EINTR);
    return error;
}

static int map_segment(Storage *storage, size_t words) {
    Segments *segments = &storage->segments;
    uint32_t number;
    do {
        number = claim_number(segments);
    } while (segment_size(segments, number) < segments->header_size + words * 8);
    size_t size = segment_size(segments, number);

    char path[PATH_MAX];
    int error = segment_path(segments, number, path);
    if (error) {
        return error;
    }
    int file = create_file(path);
    if (file < 0) {
        return errno;
    }
    char *memory = MAP_FAILED;
    error = storage_reserve(file, 0, size);
    if (!error) {
        memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        error = memory == MAP_FAILED ? errno : 0;
    }
    close(file);
    if (error) {
        unlink(path); /* A failed reservation keeps all the space that it did find. */
        return error;
    }
    memcpy(memory, segments->header, segments->header_size);
    storage->memory = memory;
    storage->cursor = (uint64_t *)(memory + segments->header_size);
    storage->limit = (uint64_t *)(memory + size);
    return 0;
}

static int allocate_block(Storage *storage) {
    Block *block = calloc(1, sizeof(Block) + BLOCK_SIZE);
    if (block == NULL) {
        return ENOMEM;
    }
    storage->memory = block;
    storage->cursor = block->words;
    storage->limit = block->words + BLOCK_SIZE / 8;
    return 0;
}

static void queue_block(Storage *storage, Block *block) {
    block->size = (size_t)(storage->cursor - block->words) * 8;
    *(storage->newest ? &storage->newest->next : &storage->oldest) = block;
    storage->newest = block;
    if (++storage->queued > MOST_QUEUED) {
        Block *dropped = storage->oldest;
        storage->oldest = dropped->next;
        storage->queued--;
        free(dropped);
    }
}

static void unmap(Storage *storage) {
    munmap(storage->memory, (size_t)((char *)storage->limit - (char *)storage->memory));
}

int storage_advance(Storage *storage, size_t words) {
    storage_finish(storage);
    return storage->segments.stem ? map_segment(storage, words) : allocate_block(storage);
}

int storage_check(const Storage *storage) {
    const Segments *segments = &storage->segments;
    if (segments->stem == NULL || storage->memory == NULL) {
        return 0;
    }
    char path[PATH_MAX];
    int error = segment_path(segments, segments->next_number - 1, path);
    return error ? error : access(path, F_OK) == 0 ? 0 : errno;
}

void storage_prefault(const Storage *storage, size_t words) {
#ifdef MADV_POPULATE_WRITE
    if (storage->segments.stem) {
        uintptr_t from = (uintptr_t)storage->cursor & ~((uintptr_t)getpagesize() - 1);
        size_t left = (size_t)(storage->limit - storage->cursor);
        uintptr_t to = (uintptr_t)(storage->cursor + (words < left ? words : left));
        madvise((void *)from, to - from, MADV_POPULATE_WRITE); /* Old kernels just refuse. */
    }
#else
    (void)storage;
    (void)words;
#endif
}

void storage_finish(Storage *storage) {
    if (storage->memory == NULL) {
        return;
    }
    const Segments *segments = &storage->segments;
    if (segments->stem) {
        unmap(storage);
        char path[PATH_MAX];
        if (segment_path(segments, segments->next_number - 1, path) == 0 &&
            truncate(path, (char *)storage->cursor - (char *)storage->memory) != 0) {
            /* Readers accept the zeroed tail, and storage_check reports a missing file. */
        }
    } else {
        queue_block(storage, storage->memory);
    }
    storage->memory = storage->cursor = storage->limit = NULL;
}

Block *storage_take(Storage *storage) {
    Block *blocks = storage->oldest;
    storage->oldest = storage->newest = NULL;
    storage->queued = 0;
    return blocks;
}

void storage_abandon(Storage *storage) {
    if (storage->segments.stem == NULL) {
        free(storage->memory);
    } else if (storage->memory) {
        unmap(storage);
    }
    for (Block *block = storage->oldest, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    free(storage->segments.stem);
    free(storage->segments.header);
    *storage = (Storage){0};
}
