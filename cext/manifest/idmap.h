/* Shifting user and group IDs, wherever an entry holds one. */
#ifndef VHS_IDMAP_H
#define VHS_IDMAP_H

#include "table.h"

struct id_range {
    uint32_t from, to, count;
};

/* IDs outside every range stay as they are. No two entries may share a blob. */
void idmap_shift(struct table *table, const struct id_range *ranges, size_t count);

#endif
