/* Leaf pages of the manifest: table entries to bytes and back. spec/FORMAT.md has the layout. */
#ifndef VHS_PAGE_H
#define VHS_PAGE_H

#include "table.h"

/* The first byte of a record. */
enum {
    RECORD_CONTINUATION, /* More extents of the file that the page's key names. */
    RECORD_FILE,
    RECORD_DIRECTORY,
    RECORD_SYMLINK,
    RECORD_FIFO,
    RECORD_CHARACTER_DEVICE,
    RECORD_BLOCK_DEVICE,
    RECORD_KINDS,
    RECORD_KIND_MASK = 7,
    RECORD_ALIGNED = 8,
    RECORD_XATTRS = 16,
    RECORD_LINKED = 32,
    RECORD_RESERVED = 64 | 128,
};

/* The S_IF value of each kind. */
extern const uint32_t record_file_types[RECORD_KINDS];

/* Keys share prefixes, so a small page could expand without end. Readers refuse more than this. */
enum { MAX_PAGE_KEY_BYTES = 4 << 20 };

struct page_position {
    uint32_t entry, extent; /* `extent` counts within the entry. */
};

struct page {
    struct array content, placement;
    struct array usage; /* For each pack: its ID, and a 64-bit count of the stored bytes used. */
    uint64_t first_offset, entries, file_bytes;
};

/* Whether an entry with this key starts a page whatever comes before it. */
bool key_starts_page(struct bytes key);
/* Encodes the page that starts at `position` into a zeroed `page`, and moves `position` past it. */
bool page_encode(const struct table *table, struct page_position *position, struct page *page);
/* Encodes only the placement and usage of a page that has the extents of `entry`, and no others. */
bool page_place(const struct table *table, const struct entry *entry, struct page *page);
void page_free(struct page *page);

/* Appends an untrusted page, which its parent lists under (`first_key`, `first_offset`), to `table`.
 * After a failure the table may hold part of the page. */
bool page_decode(struct table *table, struct bytes content, struct bytes placement, struct bytes first_key,
                 uint64_t first_offset, struct failure *failure);

#endif
