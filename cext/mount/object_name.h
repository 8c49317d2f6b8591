/* The name by which a file's content is known in the data layer, whatever its path or snapshot. */
#ifndef VHS_OBJECT_NAME_H
#define VHS_OBJECT_NAME_H

#include <sys/stat.h>

#include "../hash/hasher.h"

/* A mark, and six bits of a hash in each further byte. Stored images hold these, so they never change. */
enum { OBJECT_NAME_SIZE = 32, OBJECT_NAME_MARK = '=' };

static inline bool entry_has_object(const struct entry *entry) { return S_ISREG(entry->mode) && entry->size; }

static inline bool is_object_name(struct bytes name) {
    return name.length == OBJECT_NAME_SIZE && name.data[0] == OBJECT_NAME_MARK;
}

/* Fills the empty `names` with one for each entry of `table`. False means out of memory. */
bool object_names(const struct table *table, const struct hasher *hasher, struct array *names);

#endif
