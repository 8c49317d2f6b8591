/* Chunk boundaries and zero detection. Boundaries depend on a file's bytes alone: not on its holes, nor
 * on how it was read. They are frozen, since moving them would end deduplication against old snapshots. */
#ifndef VHS_CHUNKER_H
#define VHS_CHUNKER_H

#include "../hash/hasher.h"

/* The size of an image's chunks, and of the aligned runs of zeros that are left out of any file. */
enum { CHUNK_BLOCK = 64 << 10 };

struct chunker {
    uint64_t gear[256];
};

/* Part of a file. It starts where an earlier piece was consumed to, or at a multiple of CHUNK_BLOCK
 * after nothing but zeros, and ends at such a multiple unless it is the last. */
struct piece {
    const uint8_t *buffer;
    size_t start, length;
    uint64_t offset;
    bool aligned, last;
    uint32_t item;
};

bool is_zero(const uint8_t *data, size_t length);

/* Appends the piece's chunks to `spans`, and returns the bytes consumed. The rest, which is less than
 * MAX_CHUNK, must start the next piece. The first piece is the whole file or longer than MAX_CHUNK. */
size_t chunker_cut(const struct chunker *chunker, const struct piece *piece, struct array *spans);

#endif
