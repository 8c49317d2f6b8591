/* What a finished walk with `is_layer` says of an overlay's upper layer. */
#ifndef VHS_LAYER_H
#define VHS_LAYER_H

#include "walk.h"

/* How the merged tree may differ at a key from what it was when the stat cache was made. */
enum layer_change {
    LAYER_TOUCHED,   /* In a directory's own entry. Its children speak for themselves. */
    LAYER_REPLACED,  /* In the entry and all below it, none of which comes from the lower layer now. */
    LAYER_UNCOVERED, /* The same, unless the lower layer has an entry here: the upper one has lost its own. */
    LAYER_MOVED,     /* In a directory and all below it, where some other part of the lower layer may show. */
};

typedef bool layer_visitor(void *context, struct bytes key, enum layer_change change);
/* Visits the changed keys in order, with all names of a changed hard link, until `visit` returns false. */
bool layer_visit_changes(struct walk *walk, layer_visitor *visit, void *context, struct failure *failure);

/* Has a capture read the directories above all that it reads, since their marks say what lies under that.
 * With `everything`, it reads every entry's metadata. Call `layer_visit_changes` first otherwise. */
void layer_read_marks_again(struct walk *walk, bool everything);

struct layer_summary {
    uint64_t digest; /* Of all entries, saved or not. Zero if some were out of reach. */
    int64_t newest_ctime;
    int64_t last_write; /* The newest mtime that the kernel may have set: none is later than its ctime. */
};

/* Call this before a capture, which updates the nodes. */
bool layer_summarise(const struct walk *walk, struct layer_summary *summary, struct failure *failure);

/* Whether a node is a file that somebody may have mapped and dirtied: one that is to be read, or else one
 * that is not saved and has changed since a time. */
bool layer_may_be_dirty(const struct node *node, int64_t since);

#endif
