/* BLAKE3 of many chunks at once, without the GIL.
 *
 * Not the `blake3` package: it takes one message a call, so small files leave lanes idle and need the GIL.
 * Here the pieces of all of a batch's chunks share the lanes. Tests hold the two equal.
 */
#ifndef VHS_HASHER_H
#define VHS_HASHER_H

#include "../manifest/table.h"

enum { HASH_KEY_SIZE = 32 };

struct hash_node;

/* A key and a vector width. It never changes once made, so threads share it. */
struct hasher {
    uint32_t key[8], flags;
    unsigned lanes;
    void (*compress)(const struct hasher *hasher, const struct hash_node *nodes, unsigned count);
};

/* Makes a hasher with this processor's widest vectors, up to `lanes`. `key` is NULL for the plain hash. */
struct hasher hasher_make(const uint8_t *key, unsigned lanes);

/* One chunk within a buffer. */
struct span {
    uint64_t offset; /* In its file. */
    uint32_t start, length;
    uint32_t item; /* The caller's. */
};

/* Writes the ID of each span of `data`. None is longer than MAX_CHUNK. */
void hasher_run(const struct hasher *hasher, const uint8_t *data, const struct span *spans, size_t count,
                uint8_t *ids);

#endif
