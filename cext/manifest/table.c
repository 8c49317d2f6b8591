#include "table.h"

#include <sys/stat.h>

struct entry *table_add_entry(struct table *table, struct bytes key) {
    size_t at = table->keys.size;
    if (table_count(table) >= NO_INDEX - 1 || !array_append(&table->keys, key.data, key.length) ||
        !array_reserve(&table->blobs, 0))
        return NULL;
    struct entry *entry = array_extend(&table->entries, sizeof *entry);
    if (!entry) return NULL;
    entry->key = at;
    entry->key_length = key.length;
    entry->first_extent = table_extent_count(table);
    return entry;
}

bool table_set_blob(struct table *table, struct entry *entry, struct bytes target, struct bytes xattrs) {
    size_t at = table->blobs.size;
    array_append(&table->blobs, target.data, target.length);
    if (!array_append(&table->blobs, xattrs.data, xattrs.length)) return false;
    entry->blob = at;
    entry->target_length = target.length;
    entry->xattrs_length = xattrs.length;
    return true;
}

bool table_add_extent(struct table *table, const struct extent *extent) {
    if (table_extent_count(table) >= NO_INDEX - 1) return false;
    struct extent *added = array_append(&table->extents, extent, sizeof *extent);
    if (!added) return false;
    added->entry = table_count(table) - 1;
    table_entry(table, added->entry)->extent_count++;
    array_shed_sometimes(table_extent_count(table));
    return true;
}

static uint32_t *frame_slot(const struct table *table, const struct frame *frame) {
    uint32_t *slots = ARRAY_ITEMS(table->frame_slots, uint32_t);
    size_t mask = ARRAY_COUNT(table->frame_slots, uint32_t) - 1;
    size_t at = bytes_hash(bytes_of(frame, sizeof *frame)) & mask;
    while (slots[at] && memcmp(table_frame(table, slots[at] - 1), frame, sizeof *frame)) at = (at + 1) & mask;
    return slots + at;
}

static bool grow_frame_slots(struct table *table) {
    size_t count = 64;
    while (count < (size_t)table_frame_count(table) * 4) count *= 2;
    array_free(&table->frame_slots);
    if (!array_extend(&table->frame_slots, count * sizeof(uint32_t))) return false;
    for (uint32_t index = 0; index < table_frame_count(table); index++) {
        if (table_frame(table, index)->stored) *frame_slot(table, table_frame(table, index)) = index + 1;
        array_shed_sometimes(index);
    }
    return true;
}

uint32_t table_add_frame(struct table *table, const struct frame *frame) {
    uint32_t count = table_frame_count(table), *slot = NULL;
    if (frame->stored) {
        if ((size_t)count * 2 >= ARRAY_COUNT(table->frame_slots, uint32_t) && !grow_frame_slots(table))
            return NO_INDEX;
        slot = frame_slot(table, frame);
        if (*slot) return *slot - 1;
    }
    if (!array_append(&table->frames, frame, sizeof *frame)) return NO_INDEX;
    if (slot) *slot = count + 1;
    return count;
}

uint32_t table_find_frame(const struct table *table, const struct frame *frame) {
    return table->frame_slots.size ? *frame_slot(table, frame) - 1 : NO_INDEX;
}

uint32_t table_seek(const struct table *table, const struct entry *entry, uint64_t offset) {
    uint32_t low = entry->first_extent, high = low + entry->extent_count;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        const struct extent *extent = table_extent(table, middle);
        if (extent->offset + extent->length <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

uint32_t table_lower_bound(const struct table *table, struct bytes key) {
    uint32_t low = 0, high = table_count(table);
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (bytes_compare(entry_key(table, table_entry(table, middle)), key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

uint32_t table_find(const struct table *table, struct bytes key) {
    uint32_t index = table_lower_bound(table, key);
    bool found = index < table_count(table) && bytes_equal(entry_key(table, table_entry(table, index)), key);
    return found ? index : NO_INDEX;
}

bool entries_same_data(const struct table *a, const struct entry *x, const struct table *b,
                       const struct entry *y) {
    if (x == y) return true;
    if ((x->mode & S_IFMT) != (y->mode & S_IFMT) || x->size != y->size ||
        x->extent_count != y->extent_count || !bytes_equal(entry_target(a, x), entry_target(b, y)))
        return false;
    for (uint32_t index = 0; index < x->extent_count; index++) {
        const struct extent *p = table_extent(a, x->first_extent + index);
        const struct extent *q = table_extent(b, y->first_extent + index);
        if (p->offset != q->offset || p->length != q->length || p->skip != q->skip ||
            memcmp(p->id, q->id, CHUNK_ID_SIZE))
            return false;
        array_shed_sometimes(index);
    }
    return true;
}

bool entries_same_metadata(const struct table *a, const struct entry *x, const struct table *b,
                           const struct entry *y) {
    return x->mode == y->mode && x->uid == y->uid && x->gid == y->gid && x->mtime == y->mtime &&
           x->mtime_ns == y->mtime_ns && bytes_equal(entry_xattrs(a, x), entry_xattrs(b, y));
}

static bool copy_metadata(struct table *table, const struct table *from, const struct entry *entry) {
    struct entry *copy = table_add_entry(table, entry_key(from, entry));
    if (!copy) return false;
    struct entry blank = *copy;
    *copy = *entry;
    copy->key = blank.key;
    copy->first_extent = blank.first_extent;
    copy->extent_count = 0;
    copy->flags &= ~ENTRY_SAME_DATA;
    return table_set_blob(table, copy, entry_target(from, entry), entry_xattrs(from, entry));
}

static bool copy_extents(struct table *table, const struct table *from, const struct entry *entry) {
    for (uint32_t index = 0; index < entry->extent_count; index++) {
        struct extent extent = *table_extent(from, entry->first_extent + index);
        extent.frame = table_add_frame(table, table_frame(from, extent.frame));
        if (extent.frame == NO_INDEX || !table_add_extent(table, &extent)) return false;
    }
    return true;
}

bool table_copy_entries(struct table *table, const struct table *from, uint32_t start, uint32_t stop) {
    for (uint32_t index = start; index < stop; index++) {
        const struct entry *entry = table_entry(from, index);
        if (!copy_metadata(table, from, entry) || !copy_extents(table, from, entry)) return false;
    }
    return true;
}

bool table_merge(struct table *table, const struct table *base, const struct table *edits, uint32_t start,
                 uint32_t stop, struct failure *failure) {
    uint32_t next = 0;
    for (uint32_t index = start; index < stop; index++) {
        const struct entry *edit = table_entry(edits, index), *old = NULL;
        struct bytes key = entry_key(edits, edit);
        uint32_t until = table_lower_bound(base, key);
        if (!table_copy_entries(table, base, next, until)) return fail_memory(failure);
        next = until;
        if (next < table_count(base) && bytes_equal(entry_key(base, table_entry(base, next)), key))
            old = table_entry(base, next++);
        if (edit->flags & ENTRY_DELETE) continue;
        bool same_data = edit->flags & ENTRY_SAME_DATA;
        if (same_data && (!old || !S_ISREG(old->mode) || old->size != edit->size))
            return fail_at_key(failure, FAILURE_MALFORMED, "its data is not in the earlier snapshot", key);
        if (!copy_metadata(table, edits, edit) ||
            !(same_data ? copy_extents(table, base, old) : copy_extents(table, edits, edit)))
            return fail_memory(failure);
        if (same_data) table_entry(table, table_count(table) - 1)->flags |= old->flags & ENTRY_ALIGNED;
    }
    return table_copy_entries(table, base, next, table_count(base)) || fail_memory(failure);
}

void table_free(struct table *table) {
    array_free(&table->entries);
    array_free(&table->keys);
    array_free(&table->blobs);
    array_free(&table->extents);
    array_free(&table->frames);
    array_free(&table->frame_slots);
}
