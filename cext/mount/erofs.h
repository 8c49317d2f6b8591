/* The writer of EROFS images that hold a tree's metadata and none of its data, as layers for overlayfs.
 *
 * Each file that is not empty is a metacopy, which redirects to its object in the data layer. The same table
 * and ID always give the same bytes.
 */
#ifndef VHS_EROFS_H
#define VHS_EROFS_H

#include "../hash/hasher.h"

enum { EROFS_ID_SIZE = 16 };

/* One name in an image. `number` is that of its inode, as `stat` and file handles give it. */
struct erofs_name {
    uint32_t number, parent; /* The latter counts in the sorted array. */
    uint32_t start, length;  /* In `spellings`. */
};

struct erofs {
    /* The image is these bytes, with `gap` zeros after the first `head`. EROFS numbers inodes by their
     * places, so a gap that follows from the ID keeps one image's numbers from coming back in another. */
    struct array bytes;
    uint64_t head, gap;
    struct array names, spellings; /* Sorted by number, the top directory first. */
};

/* Writes a whole tree into a zeroed `image`. A deletion becomes a whiteout. What EROFS or overlayfs could
 * not show as it is fails with FAILURE_REFUSED. */
bool erofs_write(struct erofs *image, const struct table *table, const struct hasher *hasher,
                 const uint8_t id[EROFS_ID_SIZE], struct failure *failure);
void erofs_free(struct erofs *image);

/* Whether overlayfs would take an entry of any lower layer for a whiteout, and so hide it. */
bool passes_for_whiteout(const struct entry *entry);

#endif
