/* The comparison of entries that the stat cache cannot vouch for. It only reads, and needs no stored data. */
#include <fcntl.h>

#include "target.h"

enum { ENTRIES_A_STEP = 512, SCRATCH = 256 << 10, ROOM = BATCH_SIZE - SCRATCH };

struct position {
    uint32_t entry, extent;
};

bool range_has_data(int fd, uint64_t offset, uint64_t end, uint8_t *buffer, size_t size) {
    while (offset < end) {
        off_t data = lseek(fd, offset, SEEK_DATA);
        if (data < 0 && errno == ENXIO) return false;
        if (data >= 0) offset = data;
        if (offset >= end) return false;
        if (!buffer) return true;
        ssize_t got = read_fully(fd, buffer, end - offset < size ? end - offset : size, offset);
        if (got <= 0) return got < 0;
        if (!is_zero(buffer, got)) return true;
        offset += got;
    }
    return false;
}

static void compare_gap(struct target *target, struct slot *slot, int fd, uint64_t start, uint64_t end,
                        struct batch *batch) {
    if (slot->data_differs && slot->data_in_holes) return;
    if (!range_has_data(fd, start, end, NULL, 0)) return;
    bool differs = range_has_data(fd, start, end, batch->buffer + ROOM, SCRATCH);
    if (differs) slot->data_differs = true;
    /* Written zeros are as good as a hole, except that a whole block of them takes room. */
    if (differs || (!target->onto_device && end - start >= CHUNK_BLOCK)) slot->data_in_holes = true;
}

/* Whether two extents are of one chunk, lying at the same place in their file. */
static bool same_placed_chunk(const struct extent *a, const struct extent *b) {
    return a->offset - a->skip == b->offset - b->skip && a->chunk_length == b->chunk_length &&
           !memcmp(a->id, b->id, CHUNK_ID_SIZE);
}

static void read_extents(struct target *target, struct position from, uint32_t until, int fd,
                         struct batch *batch) {
    const struct entry *entry = table_entry(target->wanted, from.entry);
    const struct extent *extents = table_extent(target->wanted, entry->first_extent);
    struct slot *slot = target_slot(target, from.entry);
    if (!writers_are_absent(fd, entry->flags & ENTRY_ALIGNED ? TRUST_NEVER : target->origin->trust))
        slot->has_writer = true;
    uint64_t end = from.extent ? extents[from.extent - 1].offset + extents[from.extent - 1].length : 0;
    const struct extent *sliced = NULL;
    for (uint32_t index = from.extent; index < until; index++) {
        const struct extent *extent = extents + index;
        compare_gap(target, slot, fd, end, extent->offset, batch);
        end = extent->offset + extent->length;
        if (slot->vouched && target->present.data[entry->first_extent + index]) continue;
        /* A slice cannot be told from its chunk's ID, so it is simply written again. But a donor is likely to
         * predate the slicing, and to have the whole chunk. */
        bool is_slice = extent->length != extent->chunk_length;
        if (is_slice && sliced && same_placed_chunk(sliced, extent)) continue;
        if ((is_slice && (!slot->has_donor || extent->skip > extent->offset)) ||
            read_fully(fd, batch->buffer + batch->used, extent->chunk_length,
                       extent->offset - extent->skip) != extent->chunk_length) {
            slot->data_differs = true;
            continue;
        }
        if (is_slice) sliced = extent;
        struct span span = {extent->offset, batch->used, extent->chunk_length, entry->first_extent + index};
        array_append(&batch->spans, &span, sizeof span);
        batch->used += extent->chunk_length;
    }
    if (until == entry->extent_count) compare_gap(target, slot, fd, end, entry->size, batch);
}

static bool same_small_data(const struct table *wanted, const struct entry *entry, int fd,
                            const struct statx *status) {
    if (S_ISREG(entry->mode)) return status->stx_size == entry->size;
    if (S_ISCHR(entry->mode) || S_ISBLK(entry->mode))
        return ((uint64_t)status->stx_rdev_major << 32 | status->stx_rdev_minor) == entry->size;
    if (!S_ISLNK(entry->mode)) return true;
    char link[MAX_LINK_TARGET + 1];
    ssize_t length = readlinkat(fd, "", link, sizeof link);
    return length >= 0 && bytes_equal(bytes_of(link, length), entry_target(wanted, entry));
}

static void compare_metadata(struct target *target, uint32_t index, struct inode inode,
                             const struct statx *status, struct batch *batch) {
    const struct entry *entry = table_entry(target->wanted, index);
    struct slot *slot = target_slot(target, index);
    if (!same_small_data(target->wanted, entry, inode.fd, status)) slot->data_differs = true;
    if (status->stx_mode != entry->mode || status->stx_uid != entry->uid || status->stx_gid != entry->gid ||
        status->stx_mtime.tv_sec != entry->mtime || status->stx_mtime.tv_nsec != entry->mtime_ns ||
        xattrs_read(&inode, &batch->xattrs) ||
        !bytes_equal(bytes_of(batch->xattrs.data, batch->xattrs.size), entry_xattrs(target->wanted, entry)))
        slot->metadata_differs = true;
}

/* Whatever cannot be opened, or is no longer the inode that the walk saw, is replaced. */
static bool compare_entry(struct target *target, struct position from, uint32_t until, struct batch *batch) {
    const struct entry *entry = table_entry(target->wanted, from.entry);
    struct slot *slot = target_slot(target, from.entry);
    if (slot->has_donor) {
        read_extents(target, from, until, target_donor(target, from.entry)->fd, batch);
        return true;
    }
    const struct node *found = listing_node(&target->walk->found, slot->found);
    bool path_only = !S_ISREG(entry->mode) && !S_ISDIR(entry->mode);
    int fd = target_open(target, from.entry, &batch->cursor, path_only ? O_PATH : O_RDONLY);
    struct statx status;
    if (fd < 0 && (target->onto_device || errno == EMFILE || errno == ENFILE || errno == ENOMEM))
        return false;
    if (fd < 0 || stat_at(fd, "", &status) || status.stx_ino != found->inode ||
        (status.stx_mode & S_IFMT) != (found->mode & S_IFMT)) {
        slot->unusable = true;
    } else {
        if (!from.extent && !target->onto_device)
            compare_metadata(target, from.entry, inode_of(fd, path_only), &status, batch);
        if (S_ISREG(entry->mode) && needs_reading(slot)) read_extents(target, from, until, fd, batch);
    }
    if (fd >= 0) close(fd);
    return true;
}

static bool is_compared(const struct slot *slot) { return slot->action == ACTION_UPDATE || slot->has_donor; }

static uint32_t extents_to_compare(const struct target *target, uint32_t index) {
    const struct slot *slot = target_slot(target, index);
    return is_compared(slot) && needs_reading(slot) ? table_entry(target->wanted, index)->extent_count : 0;
}

/* Moves the shared position on by a batch's worth. The caller holds the lock. */
static void advance(struct target *target) {
    size_t bytes = 0, entries = 0;
    for (; target->next < table_count(target->wanted) && entries < ENTRIES_A_STEP; target->next++) {
        const struct entry *entry = table_entry(target->wanted, target->next);
        for (; target->next_extent < extents_to_compare(target, target->next); target->next_extent++)
            if ((bytes +=
                 table_extent(target->wanted, entry->first_extent + target->next_extent)->chunk_length) >
                ROOM)
                return;
        target->next_extent = 0;
        entries += target_slot(target, target->next)->action == ACTION_UPDATE;
    }
}

/* Marks an extent whose chunk has matched, and the later slices of that chunk. */
static void mark_present(struct target *target, uint32_t item) {
    const struct extent *first = table_extent(target->wanted, item);
    const struct entry *entry = table_entry(target->wanted, first->entry);
    for (; item < entry->first_extent + entry->extent_count; item++) {
        const struct extent *extent = table_extent(target->wanted, item);
        if (extent->offset >= first->offset - first->skip + first->chunk_length) break;
        if (same_placed_chunk(first, extent)) target->present.data[item] = true;
    }
}

static void note_compared(struct target *target, const struct batch *batch) {
    for (size_t index = 0; index < batch_count(batch); index++) {
        uint32_t item = batch_span(batch, index)->item;
        const struct extent *extent = table_extent(target->wanted, item);
        if (memcmp(extent->id, batch_id(batch, index), CHUNK_ID_SIZE))
            target_slot(target, extent->entry)->data_differs = true;
        else
            mark_present(target, item);
    }
    array_shed();
}

bool target_compare(struct target *target, const struct hasher *hasher, struct batch *batch, bool *more,
                    struct failure *failure) {
    if (!batch_begin(batch)) return fail_memory(failure);
    pthread_mutex_lock(&target->lock);
    struct position at = {target->next, target->next_extent};
    advance(target);
    struct position end = {target->next, target->next_extent};
    pthread_mutex_unlock(&target->lock);
    *more = end.entry < table_count(target->wanted);
    for (; !failure->code && at.entry < end.entry + (end.extent > 0); at.entry++, at.extent = 0) {
        if (!is_compared(target_slot(target, at.entry))) continue;
        if (!compare_entry(target, at,
                           at.entry == end.entry ? end.extent : extents_to_compare(target, at.entry), batch))
            fail_at_key(failure, errno, "read", target_key(target, at.entry));
    }
    cursor_close(&batch->cursor);
    target->bytes_compared += batch->used;
    if (batch->spans.failed) fail_memory(failure);
    if (failure->code || !batch_hash(batch, hasher, batch->buffer, failure)) return false;
    note_compared(target, batch);
    return true;
}
