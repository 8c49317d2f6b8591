/* What a directory's xattrs say in the upper layer of one of vhs's own overlays. */
#ifndef VHS_MARKS_H
#define VHS_MARKS_H

#include "../base/bytes.h"

enum { MARKS_UNKNOWN = 0, MARKS_NONE = 1 }; /* Values of `placing`. */

struct marks {
    bool opaque, renamed;
    uint64_t placing; /* A digest of those two, which decide what lower directory shows through. */
    uint64_t lasting; /* A digest of all xattrs but those that a mere listing or mounting sets. */
};

/* `xattrs` is a blob, as fs/xattrs.h lays it out. */
struct marks marks_in(struct bytes xattrs);

#endif
