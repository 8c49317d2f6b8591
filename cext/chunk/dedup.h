/* Deduplication: it finds the chunks of a save that are already stored, and lays the others out in frames. */
#ifndef VHS_DEDUP_H
#define VHS_DEDUP_H

#include <pthread.h>

#include "batch.h"
#include "segment.h"

/* A frame ends with the chunk that takes it to this size. A guest reads an image a page here and a page
 * there, and each such read decodes a frame. */
enum { FRAME_TARGET = 512 << 10, IMAGE_FRAME_TARGET = 64 << 10 };

/* Which stored chunks a save may point to. Everything is borrowed. */
struct reuse {
    const struct segment *segments;
    size_t segment_count;
    struct bytes live;   /* Packs that a root which this save has read keeps alive. */
    struct bytes banned; /* Packs that are doomed or damaged. */
    uint64_t horizon;    /* Nothing is known of packs that were last seen before this epoch. */
};

struct dedup {
    struct table *table;   /* Borrowed. */
    pthread_mutex_t *lock; /* Borrowed. Guards the table's extents and frames, and the rest of this struct. */
    struct array slots;    /* A hash set of extent index + 1: the first use of each chunk in this save. */
    size_t used;
    uint64_t oldest_stamp; /* Of the hints followed into packs that are not live. Start it at UINT64_MAX. */
};

/* A frame that the caller must now write: `length` bytes of the batch's buffer from `start`. */
struct new_frame {
    uint32_t index, start, length;
};

/* Gives an ID and a frame to the extent that each span's `item` names. Moves the new chunks together in
 * the buffer, and appends a `new_frame` to `frames` for each run of them.
 * After FAILURE_MALFORMED, which means a damaged segment, nothing has changed and it may be called again. */
bool dedup_claim(struct dedup *dedup, const struct reuse *reuse, struct batch *batch, struct array *frames,
                 struct failure *failure);
void dedup_free(struct dedup *dedup);

#endif
