/* The stages that write decoded frames into files. Each frame is decoded once, however many files use it. */
#include <fcntl.h>
#include <stdatomic.h>

#include "target.h"

/* Zeros are left unwritten a file system block at a time, so every hole comes back. */
enum { HOLE = 4096 };
enum { LARGE_FILE = 8 << 20, LEAST_READ_AHEAD = 32 << 10, FRAMES_A_SHED = 64 };

static bool is_missing(const struct target *target, uint32_t extent) {
    return target_slot(target, table_extent(target->wanted, extent)->entry)->unwritten &&
           !target->present.data[extent];
}

static int compare_frames(const void *x, const void *y, void *table) {
    const struct frame *a = table_frame(table, *(const uint32_t *)x),
                       *b = table_frame(table, *(const uint32_t *)y);
    int order = memcmp(a->pack, b->pack, PACK_ID_SIZE);
    return order ? order : (a->offset > b->offset) - (a->offset < b->offset);
}

bool target_plan(struct target *target, struct failure *failure) {
    const struct table *wanted = target->wanted;
    uint32_t extents = table_extent_count(wanted), frames = table_frame_count(wanted), total = 0;
    uint32_t *starts = array_extend(&target->frame_starts, (frames + (size_t)1) * sizeof *starts);
    if (!starts) return fail_memory(failure);
    for (uint32_t index = 0; index < extents; index++) {
        array_shed_sometimes(index);
        if (!is_missing(target, index)) continue;
        starts[table_extent(wanted, index)->frame]++;
        target->bytes_to_write += table_extent(wanted, index)->length;
    }
    for (uint32_t frame = 0; frame <= frames; frame++) {
        if (starts[frame]) array_append(&target->frame_order, &frame, sizeof frame);
        starts[frame] = total += starts[frame];
    }
    uint32_t *by_frame = array_extend(&target->by_frame, total * sizeof *by_frame);
    if (!by_frame || target->frame_order.failed) return fail_memory(failure);
    for (uint32_t index = extents; index-- > 0;) {
        array_shed_sometimes(index);
        if (is_missing(target, index)) by_frame[--starts[table_extent(wanted, index)->frame]] = index;
    }
    size_t used = ARRAY_COUNT(target->frame_order, uint32_t);
    if (used) qsort_r(target->frame_order.data, used, sizeof(uint32_t), compare_frames, (void *)wanted);
    return true;
}

struct extent_run target_extents(const struct target *target, uint32_t frame) {
    const uint32_t *starts = ARRAY_ITEMS(target->frame_starts, uint32_t),
                   *all = ARRAY_ITEMS(target->by_frame, uint32_t);
    return (struct extent_run){all + starts[frame], all + starts[frame + 1]};
}

static bool list_chunks(const struct target *target, uint32_t frame, struct batch *batch) {
    batch->spans.size = 0;
    struct extent last = {0};
    for (struct extent_run run = target_extents(target, frame); run.at < run.end; run.at++) {
        const struct extent *extent = table_extent(target->wanted, *run.at);
        array_shed_sometimes(run.end - run.at);
        if (last.frame_offset == extent->frame_offset && last.chunk_length == extent->chunk_length &&
            !memcmp(last.id, extent->id, CHUNK_ID_SIZE))
            continue;
        struct span span = {0, extent->frame_offset, extent->chunk_length, *run.at};
        if (!array_append(&batch->spans, &span, sizeof span)) return false;
        last = *extent;
    }
    return true;
}

bool target_check(const struct target *target, uint32_t frame, const uint8_t *plain,
                  const struct hasher *hasher, struct batch *batch, struct failure *failure) {
    if (!list_chunks(target, frame, batch)) return fail_memory(failure);
    if (!batch_hash(batch, hasher, plain, failure)) return false;
    for (size_t index = 0; index < batch_count(batch); index++) {
        const struct extent *extent = table_extent(target->wanted, batch_span(batch, index)->item);
        if (memcmp(extent->id, batch_id(batch, index), CHUNK_ID_SIZE))
            return fail_at_key(failure, FAILURE_MALFORMED, "a chunk does not match its ID",
                               target_key(target, extent->entry));
    }
    return true;
}

static int write_fully(int fd, const uint8_t *data, size_t length, uint64_t offset) {
    for (size_t done = 0; done < length;) {
        ssize_t written = pwrite(fd, data + done, length - done, offset + done);
        if (written < 0 && errno != EINTR) return errno;
        if (written > 0) done += written;
    }
    return 0;
}

int zero_range(int fd, uint64_t offset, uint64_t length) {
    static uint8_t zeros[64 << 10];
    int punch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    if (!fallocate(fd, punch, offset, length)) return 0;
    /* A block device that is held exclusively refuses while a cached page in the range is dirty. */
    if (errno == EBUSY && !fdatasync(fd) && !fallocate(fd, punch, offset, length)) return 0;
    if (errno != EOPNOTSUPP && errno != EINVAL && errno != EBUSY) return errno;
    int error = 0;
    for (uint64_t done = 0; done < length && !error; done += sizeof zeros)
        error = write_fully(fd, zeros, length - done < sizeof zeros ? length - done : sizeof zeros,
                            offset + done);
    return error;
}

struct output {
    int fd;
    bool fresh;   /* Whatever is not written reads as zeros. */
    bool shared;  /* Other threads are writing to it too. */
    uint64_t end; /* Of the last write. */
};

static int write_sparsely(struct output *output, const uint8_t *data, size_t length, uint64_t offset) {
    for (size_t start = 0, end = 0; start < length; start = end) {
        bool zeros = false;
        for (size_t block; end < length; end += block) {
            block = HOLE - (offset + end) % HOLE;
            if (block > length - end) block = length - end;
            bool block_is_zero = is_zero(data + end, block);
            if (end > start && block_is_zero != zeros) break;
            zeros = block_is_zero;
        }
        if (zeros && output->fresh) continue;
        /* ext4 lets one thread at a time write to a file, and most of a write is allocating its pages.
         * Reading the hole allocates them outside that lock, and costs no I/O. */
        if (output->shared && end - start >= LEAST_READ_AHEAD)
            readahead(output->fd, offset + start, end - start);
        int error = zeros ? zero_range(output->fd, offset + start, end - start)
                          : write_fully(output->fd, data + start, end - start, offset + start);
        if (error) return error;
        output->end = offset + end;
    }
    return 0;
}

/* Writes extents of one file, joining those that follow each other in both the file and the frame. */
static int write_extents(struct target *target, struct output *output, struct extent_run run,
                         const uint8_t *plain) {
    int error = 0;
    uint64_t written = 0;
    while (run.at < run.end && !error) {
        array_shed_sometimes(run.end - run.at);
        const struct extent *first = table_extent(target->wanted, *run.at++);
        size_t start = first->frame_offset + first->skip, length = first->length;
        for (; run.at < run.end; run.at++) {
            const struct extent *next = table_extent(target->wanted, *run.at);
            if (next->offset != first->offset + length || next->frame_offset + next->skip != start + length)
                break;
            length += next->length;
        }
        error = write_sparsely(output, plain + start, length, first->offset);
        written += length;
    }
    target->bytes_written += written;
    return error;
}

static bool is_shared(const struct target *target, uint32_t index) {
    const struct slot *slot = target_slot(target, index);
    return target->on_paged_ext4 && slot->on_disk && slot->action == ACTION_CREATE &&
           table_entry(target->wanted, index)->size > LARGE_FILE;
}

static int open_for_writing(struct target *target, uint32_t index, struct cursor *cursor,
                            struct failure *failure) {
    struct bytes key = target_key(target, index);
    int fd = -1;
    if (!target_slot(target, index)->on_disk) {
        mode_t mode = target_first_mode(target, table_entry(target->wanted, index));
        int parent = cursor_move(cursor, target->origin->fd, key);
        if (parent >= 0) fd = openat(parent, cursor->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        if (fd < 0) fail_at_key(failure, errno, "create", key);
        return fd;
    }
    const struct node *node = listing_node(&target->result, index);
    struct statx status;
    if ((fd = target_open(target, index, cursor, is_shared(target, index) ? O_RDWR : O_WRONLY)) < 0 ||
        stat_at(fd, "", &status))
        fail_at_key(failure, errno, "open", key);
    else if (status.stx_ino != node->inode || (status.stx_mode & S_IFMT) != (node->mode & S_IFMT) ||
             status.stx_nlink > node->links)
        fail_at_key(failure, FAILURE_REFUSED, REPLACED_MEANWHILE, key);
    else
        return fd;
    if (fd >= 0) close(fd);
    return -1;
}

static bool write_file(struct target *target, uint32_t index, struct extent_run run, const uint8_t *plain,
                       struct batch *batch, struct failure *failure) {
    struct slot *slot = target_slot(target, index);
    struct output output = {open_for_writing(target, index, &batch->cursor, failure),
                            slot->action == ACTION_CREATE && !slot->has_donor, is_shared(target, index), 0};
    if (output.fd < 0) return false;
    uint64_t size = table_entry(target->wanted, index)->size;
    int error = write_extents(target, &output, run, plain);
    if (!error && !slot->on_disk && output.end < size && ftruncate(output.fd, size)) error = errno;
    if (!error && atomic_fetch_sub(&slot->unwritten, run.end - run.at) == run.end - run.at)
        target_set_metadata(target, index, inode_of(output.fd, false), output.fresh, batch, failure);
    if (close(output.fd) && !error) error = errno;
    return error ? fail_at_key(failure, error, "write", target_key(target, index)) : !failure->code;
}

bool target_write(struct target *target, uint32_t frame, const uint8_t *plain, struct batch *batch,
                  struct failure *failure) {
    struct extent_run all = target_extents(target, frame);
    for (struct extent_run run = {all.at, all.at}; run.at < all.end && !failure->code; run.at = run.end) {
        uint32_t index = table_extent(target->wanted, *run.at)->entry;
        const struct entry *entry = table_entry(target->wanted, index);
        while (run.end < all.end && *run.end < entry->first_extent + entry->extent_count) run.end++;
        write_file(target, index, run, plain, batch, failure);
    }
    cursor_close(&batch->cursor);
    if (frame % FRAMES_A_SHED == 0) array_shed();
    return !failure->code;
}
