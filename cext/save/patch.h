/* Patches: the written ranges of a file, read by themselves and laid over an earlier version's extents.
 *
 * A list of ranges is an array of `struct range`: in order, apart from each other, and none empty.
 */
#ifndef VHS_PATCH_H
#define VHS_PATCH_H

#include "../manifest/table.h"

struct range {
    uint64_t start, end;
};

static inline size_t ranges_count(struct bytes ranges) { return ranges.length / sizeof(struct range); }
static inline struct range ranges_at(struct bytes ranges, size_t index) {
    struct range range;
    memcpy(&range, ranges.data + index * sizeof range, sizeof range);
    return range;
}

bool ranges_are_valid(struct bytes ranges);

/* Appends the parts of a file that are not holes to `ranges`. Returns 0 or an errno. */
int ranges_of_data(int fd, struct array *ranges);
/* Whether a file has blocks that were set aside but never written. Those pass for data or for holes,
 * depending on the page cache. */
bool has_unwritten_blocks(int fd, uint64_t size);

/* One file of a table. */
struct version {
    const struct table *table;
    const struct entry *entry;
};

/* Gives the last entry of `table` the extents of `over`, which all lie in `ranges`, and those parts of
 * `under`'s that lie outside them and within its length. Returns false when out of memory. */
bool patch_lay(struct table *table, struct version under, struct version over, struct bytes ranges);

#endif
