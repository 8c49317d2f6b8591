/* The references that an interior page has to its children. spec/FORMAT.md has the layout. */
#ifndef VHS_REFS_H
#define VHS_REFS_H

#include "table.h"

struct page_ref {
    struct bytes first_key, content_id, usage; /* They point into the page. */
    uint64_t first_offset, entries, file_bytes, checksum;
    struct frame frame;
    uint32_t frame_offset, length;
};

/* What is left of an untrusted list, and the reference that was taken last. That is zeroed at first. */
struct ref_list {
    struct bytes content, placement;
    struct page_ref ref;
};

bool refs_take(struct ref_list *list, struct failure *failure);

#endif
