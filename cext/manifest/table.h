/* A decoded run of manifest entries, in key order, with their extents and the frames that hold them.
 *
 * A zeroed struct is an empty table. Any number of threads may read one that nobody changes.
 */
#ifndef VHS_TABLE_H
#define VHS_TABLE_H

#include "../base/key.h"

enum {
    CHUNK_ID_SIZE = 32,
    PACK_ID_SIZE = 16,
    MAX_CHUNK = 256 << 10,
    MAX_FRAME = 16 << 20,
    MAX_LINK_TARGET = 4095,
    MAX_XATTRS = 1 << 20,
};

#define NO_INDEX UINT32_MAX

struct frame {
    uint8_t pack[PACK_ID_SIZE];
    uint32_t offset, stored, plain; /* `stored` is 0 until the frame has been written. */
};

/* A range of a file: its `length` bytes at `offset` are those of a chunk from `skip` on. */
struct extent {
    uint8_t id[CHUNK_ID_SIZE];
    uint64_t offset;
    uint32_t length, skip, chunk_length;
    uint32_t frame, frame_offset; /* Where the whole chunk starts. */
    uint32_t entry;
};

enum {
    ENTRY_ALIGNED = 1, /* An image. The only flag that is stored. */
    ENTRY_PARTIAL = 2, /* Decoded from the middle of a file, so only its extents are known. */
    /* In a table of edits: */
    ENTRY_DELETE = 4,
    ENTRY_SAME_DATA = 8, /* Takes its extents from the entry that it replaces. */
};

struct entry {
    uint64_t key, blob; /* Offsets into `keys` and `blobs`. A blob is the link target, then the xattrs. */
    uint64_t size;      /* A file's length, or a device's major << 32 | minor. */
    uint64_t link_group;
    int64_t mtime;
    uint32_t mtime_ns, mode, uid, gid, link_count; /* `link_count` is 0 outside a group. */
    uint32_t key_length, target_length, xattrs_length;
    uint32_t first_extent, extent_count, flags;
};

struct table {
    struct array entries, keys, blobs, extents, frames;
    struct array frame_slots; /* A hash set of frame index + 1. */
};

static inline uint32_t table_count(const struct table *table) {
    return ARRAY_COUNT(table->entries, struct entry);
}
static inline struct entry *table_entry(const struct table *table, size_t index) {
    return ARRAY_ITEMS(table->entries, struct entry) + index;
}
static inline uint32_t table_extent_count(const struct table *table) {
    return ARRAY_COUNT(table->extents, struct extent);
}
static inline struct extent *table_extent(const struct table *table, size_t index) {
    return ARRAY_ITEMS(table->extents, struct extent) + index;
}
static inline uint32_t table_frame_count(const struct table *table) {
    return ARRAY_COUNT(table->frames, struct frame);
}
static inline struct frame *table_frame(const struct table *table, size_t index) {
    return ARRAY_ITEMS(table->frames, struct frame) + index;
}
static inline struct bytes entry_key(const struct table *table, const struct entry *entry) {
    return bytes_of(table->keys.data + entry->key, entry->key_length);
}
static inline struct bytes entry_target(const struct table *table, const struct entry *entry) {
    return bytes_of(table->blobs.data + entry->blob, entry->target_length);
}
static inline struct bytes entry_xattrs(const struct table *table, const struct entry *entry) {
    return bytes_of(table->blobs.data + entry->blob + entry->target_length, entry->xattrs_length);
}

/* The functions that add return NULL, NO_INDEX or false only when out of memory. */
struct entry *table_add_entry(struct table *table, struct bytes key);
bool table_set_blob(struct table *table, struct entry *entry, struct bytes target, struct bytes xattrs);
/* Adds to the last entry. */
bool table_add_extent(struct table *table, const struct extent *extent);
/* Equal frames get one index, unless they have yet to be written. */
uint32_t table_add_frame(struct table *table, const struct frame *frame);
uint32_t table_find_frame(const struct table *table, const struct frame *frame);

/* The index of the first entry whose key is not less than `key`. */
uint32_t table_lower_bound(const struct table *table, struct bytes key);
/* The index of an entry's first extent that ends after `offset`, or of its last + 1. */
uint32_t table_seek(const struct table *table, const struct entry *entry, uint64_t offset);
uint32_t table_find(const struct table *table, struct bytes key);

/* Whether two entries have the same type and the same bytes, link target or device number. */
bool entries_same_data(const struct table *a, const struct entry *x, const struct table *b,
                       const struct entry *y);
bool entries_same_metadata(const struct table *a, const struct entry *x, const struct table *b,
                           const struct entry *y);

/* Appends `from`'s entries [start, stop) to `table`. */
bool table_copy_entries(struct table *table, const struct table *from, uint32_t start, uint32_t stop);
/* Appends to `table` the entries of `base` with `edits` [start, stop) applied. */
bool table_merge(struct table *table, const struct table *base, const struct table *edits, uint32_t start,
                 uint32_t stop, struct failure *failure);

void table_free(struct table *table);

#endif
