/* The changes that a walk found, as edits to the manifest that the stat cache describes. */
#ifndef VHS_CHANGES_H
#define VHS_CHANGES_H

#include "walk.h"

/* A group of hard links is named after its first key and its size, so that the name is the same on every
 * host. A lone link has none. */
static inline uint64_t link_group_of(uint64_t first_key_hash, size_t count) {
    return count > 1 ? mix(first_key_hash + count) | 1 : 0;
}

/* Names the groups of hard links. If one name of a file must be read again, all must. */
bool changes_group_links(const struct listing *found, struct failure *failure);

/* Groups the hard links of a finished walk. Then appends to `edits` a deletion for each path that is gone
 * and a blank entry for each that must be read, and to `nodes` each edit's 32-bit index in `walk->found`
 * (NO_INDEX for a deletion). Without a stat cache, that is the whole tree. */
bool changes_collect(struct walk *walk, struct table *edits, struct array *nodes, struct failure *failure);

#endif
