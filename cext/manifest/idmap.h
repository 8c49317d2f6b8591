/* ID maps: shifts of user and group IDs, wherever an entry holds one. */
#ifndef VHS_IDMAP_H
#define VHS_IDMAP_H

#include "table.h"

struct id_range {
    uint32_t from, to, count;
};

/* Shifts a table's IDs, except those outside every range. No two entries may share a blob. */
void idmap_shift(struct table *table, const struct id_range *ranges, size_t count);

#endif
