/* The chunker of file data that arrives in memory and in no order of keys, as from an archive.
 *
 * One thread at a time adds pieces, so the extents of a file are adjacent. Any number of others meanwhile
 * give filled batches to `dedup_claim`, with this table and lock.
 */
#ifndef VHS_INTAKE_H
#define VHS_INTAKE_H

#include <pthread.h>

#include "../chunk/batch.h"

struct intake {
    struct chunker chunker;
    pthread_mutex_t lock;
    struct table table; /* Extents and frames, but no entries. */
};

/* Copies `data`, a piece as chunk/chunker.h describes one that fits the batch, and cuts it. A new span's
 * `item` is the index of its extent, which still lacks its ID and frame. False means out of memory. */
bool intake_add(struct intake *intake, struct batch *batch, struct bytes data, uint64_t offset, bool last,
                bool aligned, size_t *consumed);
/* Gives the extents [start, stop), whose frames have all been placed, to the last entry of `table`. */
bool intake_attach(const struct intake *intake, uint32_t start, uint32_t stop, struct table *table);

#endif
