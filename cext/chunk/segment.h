/* Segments of the host index: immutable files that say where chunks were last seen.
 *
 * A segment is an array of slots. Records lie in order of chunk ID, each at or just after the slot that
 * its ID scales to, so one small read finds it. Every record has its own checksum, a vacant slot is not all
 * zeros, and the files are read rather than mapped, so damage at any moment is noticed and does no harm.
 */
#ifndef VHS_SEGMENT_H
#define VHS_SEGMENT_H

#include "../manifest/table.h"

struct hint {
    uint8_t id[CHUNK_ID_SIZE];
    struct frame frame;
    uint32_t frame_offset;
    uint64_t stamp; /* A gc epoch at which the pack was not doomed. */
    uint64_t checksum;
};

struct segment {
    int fd;         /* Borrowed. */
    uint64_t hints; /* How many it was sized for. */
};

/* Whether `packs`, a sorted array of pack IDs, holds `pack`. */
bool packs_contain(struct bytes packs, const uint8_t *pack);

/* Calls `found` with each hint for `id` until it returns true. A damaged slot is FAILURE_MALFORMED. */
bool segment_find(const struct segment *segment, const uint8_t *id,
                  bool (*found)(void *, const struct hint *), void *context, struct failure *failure);

/* Writes hints for the table's extents [start, stop) to the empty file `out->fd`, and sets `out->hints`.
 * Slices are left out: the rest of their chunk need not be stored. */
bool segment_write(struct segment *out, const struct table *table, uint32_t start, uint32_t stop,
                   uint64_t stamp, struct failure *failure);
/* Writes the hints of both, less those in `dead` packs, in the same way. It too fails on damage. */
bool segment_merge(struct segment *out, const struct segment *a, const struct segment *b, struct bytes dead,
                   struct failure *failure);

#endif
