/* The chunks that some leaves use, by frame, and their move into new frames.
 *
 * Add each leaf to a zeroed struct, and call `gather_sort`. Then any threads may call `gather_take`, each for
 * its own frames, and one calls `gather_place`, but not at the same time. `page_place` gives the result.
 */
#ifndef VHS_GATHER_H
#define VHS_GATHER_H

#include "../hash/hasher.h"

struct gather {
    struct table table;  /* An entry for each leaf, with all of that leaf's extents. */
    struct array order;  /* Indices of extents, by frame, place in that, and `skip`. */
    struct array starts; /* Where each frame's begin in `order`, and then its end. */
    struct array places; /* For each extent, where its chunk is among the bytes taken, or NO_INDEX. */
};

struct frame_use {
    uint64_t bytes;
    bool is_paged; /* Its chunks are whole pages, as an image's are. */
};

/* The functions that return a bool return false when out of memory. */
bool gather_add(struct gather *gather, const struct table *leaf);
bool gather_sort(struct gather *gather);
static inline uint32_t gather_frames(const struct gather *gather) {
    return gather->starts.size ? ARRAY_COUNT(gather->starts, uint32_t) - 1 : 0;
}
struct frame_use gather_use(const struct gather *gather, uint32_t frame);
/* Appends to `taken` the chunks of a decoded frame that are used whole and match their IDs. Appends to `left`
 * the index of each extent of any other chunk. */
bool gather_take(struct gather *gather, uint32_t frame, const uint8_t *plain, const struct hasher *hasher,
                 struct array *taken, struct array *left);
/* Points a frame's extents into `to`, where what was taken lies at `start`. `left_at` has a place in `to`
 * for each extent that was left. */
bool gather_place(struct gather *gather, uint32_t frame, const struct frame *to, uint32_t start,
                  const uint32_t *left_at);
/* Counts the extents that `gather_take` has left of a frame. */
uint32_t gather_left(const struct gather *gather, uint32_t frame);
void gather_free(struct gather *gather);

#endif
