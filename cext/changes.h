/* What a walk found, as edits to the manifest that the stat cache describes. */
#ifndef VHS_CHANGES_H
#define VHS_CHANGES_H

#include "walk.h"

/* Groups the hard links of a finished walk. Then appends to `edits` a deletion for each path that is gone
 * and a blank entry for each that must be read, and to `nodes` each edit's 32-bit index in `walk->found`
 * (NO_INDEX for a deletion). Without a stat cache, that is the whole tree. */
bool changes_collect(struct walk *walk, struct table *edits, struct array *nodes, struct failure *failure);

#endif
