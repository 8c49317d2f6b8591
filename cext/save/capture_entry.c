#include "capture_entry.h"

#include <fcntl.h>
#include <time.h>

#include "../fs/xattrs.h"
#include "../scan/marks.h"
#include "patch.h"

enum { READ_ATTEMPTS = 3, LEASE_WAIT_MS = 5000 };

static bool fail_on(const struct capture *capture, uint32_t edit, int code, struct failure *failure) {
    return fail_at_key(failure, code, "read", entry_key(capture->edits, table_entry(capture->edits, edit)));
}

static void set_metadata(struct entry *entry, const struct statx *status) {
    entry->mode = status->stx_mode;
    entry->uid = status->stx_uid;
    entry->gid = status->stx_gid;
    entry->mtime = status->stx_mtime.tv_sec;
    entry->mtime_ns = status->stx_mtime.tv_nsec;
    entry->size = S_ISREG(entry->mode) ? status->stx_size : 0;
    if (S_ISCHR(entry->mode) || S_ISBLK(entry->mode))
        entry->size = (uint64_t)status->stx_rdev_major << 32 | status->stx_rdev_minor;
}

/* For a directory that cannot be opened: one that is made up, covered by a mount, or just gone. */
static void set_metadata_from_walk(struct entry *entry, struct node *node) {
    int64_t mtime = (int64_t)node->mtime, nanoseconds = (mtime % 1000000000 + 1000000000) % 1000000000;
    entry->mode = node->mode;
    entry->uid = node->uid;
    entry->gid = node->gid;
    entry->mtime = mtime / 1000000000 - (mtime % 1000000000 < 0);
    entry->mtime_ns = nanoseconds;
    node->flags &= ~NODE_KNOWN;
}

/* Makes the node say what was read, and notes if that is not what the walk saw. */
static void update_node(struct entry *entry, struct node *node, const struct statx *status) {
    struct node seen = *node;
    node_set_stat(node, status);
    node->flags &= ~NODE_KNOWN;
    if (nodes_same_stat(node, &seen)) return;
    node->flags &= ~NODE_LISTED;
    entry->flags &= ~ENTRY_SAME_DATA;
    if (node->inode != seen.inode) entry->link_count = 0, entry->link_group = node->link_group = 0;
    /* A directory also changes when a path that is left out comes or goes, which is nothing to report. */
    if (!S_ISDIR(node->mode) || node->inode != seen.inode) node->flags |= NODE_DISTURBED;
}

static bool leave_out(struct entry *entry, struct node *node) {
    entry->flags = ENTRY_DELETE;
    node->flags = NODE_DISTURBED;
    return true;
}

static bool read_blob(struct capture *capture, uint32_t edit, struct inode inode, struct bytes target,
                      struct batch *batch, struct failure *failure) {
    int error = xattrs_read(&inode, &batch->xattrs);
    if (!error && batch->xattrs.size > MAX_XATTRS) error = E2BIG;
    if (error) return fail_on(capture, edit, error, failure);
    struct entry *entry = table_entry(capture->edits, edit);
    entry->target_length = entry->xattrs_length = 0;
    if (!target.length && !batch->xattrs.size) return true;
    pthread_mutex_lock(&capture->lock);
    bool done =
        table_set_blob(capture->edits, entry, target, bytes_of(batch->xattrs.data, batch->xattrs.size));
    pthread_mutex_unlock(&capture->lock);
    return done || fail_memory(failure);
}

/* Leaves the entry's name in the batch's cursor. */
static int open_parent(struct capture *capture, uint32_t edit, struct batch *batch,
                       const struct origin **origin) {
    struct bytes key = entry_key(capture->edits, table_entry(capture->edits, edit));
    *origin = source_origin(&capture->walk->source, &key);
    return cursor_move(&batch->cursor, (*origin)->fd, key);
}

static void trust_if_old(const struct capture *capture, struct node *node) {
    if (!(node->flags & NODE_DISTURBED) && ctime_is_before(node->ctime, capture->read_after))
        node->flags |= NODE_KNOWN;
}

/* Reads anything but a regular file. Sets `*is_file` if that is what it has become. */
static bool capture_other(struct capture *capture, uint32_t edit, struct batch *batch, bool *is_file,
                          struct failure *failure) {
    struct entry *entry = table_entry(capture->edits, edit);
    struct node *node = capture_node(capture, edit);
    bool is_directory = S_ISDIR(node->mode);
    if (is_directory) set_metadata_from_walk(entry, node);
    if (node->flags & NODE_MOUNT || (!entry->key_length && source_is_assembled(&capture->walk->source)))
        return true;

    const struct origin *origin;
    int parent = open_parent(capture, edit, batch, &origin);
    int flags = O_NOFOLLOW | O_CLOEXEC | (is_directory ? O_RDONLY | O_DIRECTORY : O_PATH);
    int fd = parent < 0 ? -1 : openat(parent, batch->cursor.name, flags);
    if (fd < 0 && !is_gone(errno)) return fail_on(capture, edit, errno, failure);
    if (fd < 0) {
        /* A directory stays, because children that were not touched still need a place. */
        node->flags = (node->flags & ~NODE_LISTED) | NODE_DISTURBED;
        return is_directory || leave_out(entry, node);
    }
    struct statx status;
    char target[MAX_LINK_TARGET + 1];
    ssize_t length = 0;
    bool done = true;
    if (stat_at(fd, "", &status) ||
        (S_ISLNK(status.stx_mode) && (length = readlinkat(fd, "", target, sizeof target)) < 0)) {
        done = fail_on(capture, edit, errno, failure);
    } else if (S_ISLNK(status.stx_mode) && (!length || length > MAX_LINK_TARGET)) {
        done = fail_on(capture, edit, length ? ENAMETOOLONG : EINVAL, failure);
    } else if (S_ISSOCK(status.stx_mode) || S_ISDIR(status.stx_mode) != is_directory) {
        leave_out(entry, node);
    } else if (!(*is_file = S_ISREG(status.stx_mode))) {
        update_node(entry, node, &status);
        set_metadata(entry, &status);
        done =
            read_blob(capture, edit, inode_of(fd, !is_directory), bytes_of(target, length), batch, failure);
        if (origin->trust) trust_if_old(capture, node);
        /* The directory was swapped since the walk, so the snapshot may follow either's marks. */
        if (capture->walk->is_layer && is_directory &&
            marks_in(bytes_of(batch->xattrs.data, batch->xattrs.size)).placing != node->marks)
            node->marks = MARKS_UNKNOWN;
    }
    close(fd);
    return done;
}

/* O_NONBLOCK keeps a FIFO from hanging the open. It also makes another process's lease refuse it. */
static int open_file(int parent, const char *name, uid_t owner) {
    int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    static _Atomic int64_t user = -1;
    if (user < 0) user = geteuid();
    int quietly = user == 0 || user == owner ? O_NOATIME : 0;
    for (int waited = 0;;) {
        int fd = openat(parent, name, flags | quietly);
        if (fd >= 0) return fd;
        if (errno == EPERM && quietly)
            quietly = 0;
        else if (errno == EWOULDBLOCK && waited++ < LEASE_WAIT_MS)
            nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        else
            return -1;
    }
}

void stream_close(struct stream *stream) {
    if (stream->fd >= 0 && !stream->borrowed) close(stream->fd);
    stream->fd = -1;
}

/* An overlay's upper can have very many of these, each one hole. No other small file is worth the seek. */
static bool is_empty_metacopy(int fd, const struct array *xattrs) {
    static const char name[] = ".overlay.metacopy";
    return xattrs->size && memmem(xattrs->data, xattrs->size, name, sizeof name) &&
           lseek(fd, 0, SEEK_DATA) < 0 && errno == ENXIO;
}

static bool begin_stream(struct capture *capture, struct stream *stream, const struct statx *status,
                         struct batch *batch, struct failure *failure) {
    struct entry *entry = table_entry(capture->edits, stream->edit);
    struct node *node = capture_node(capture, stream->edit);
    update_node(entry, node, status);
    set_metadata(entry, status);
    stream->before = *node;
    if (node->flags & NODE_IMAGE) entry->flags |= ENTRY_ALIGNED;
    if (!S_ISBLK(status->stx_mode)) {
        if (!read_blob(capture, stream->edit, inode_of(stream->fd, false), bytes_of(NULL, 0), batch, failure))
            return false;
        if (is_empty_metacopy(stream->fd, &batch->xattrs))
            capture->bytes_passed += stream->position = entry->size;
        return true;
    }
    off_t size = lseek(stream->fd, 0, SEEK_END);
    entry->mode = S_IFREG | 0600;
    entry->size = size;
    return size >= 0 || fail_on(capture, stream->edit, errno, failure);
}

bool stream_open(struct capture *capture, uint32_t edit, struct batch *batch, struct stream *stream,
                 struct failure *failure) {
    struct node *node = capture_node(capture, edit);
    *stream = (struct stream){.edit = edit, .fd = -1, .borrowed = node->flags & NODE_IMAGE};
    const struct origin *origin;
    int parent = open_parent(capture, edit, batch, &origin);
    stream->written = origin->written.data ? origin->written : capture_confinement(capture, edit);
    if (parent >= 0)
        stream->fd = stream->borrowed ? origin->fd : open_file(parent, batch->cursor.name, node->uid);
    if (stream->fd < 0 && !is_gone(errno) && errno != ENXIO) return fail_on(capture, edit, errno, failure);

    struct statx status = {0};
    if (stream->fd >= 0) {
        stream->quiet = !stream->borrowed && writers_are_absent(stream->fd, origin->trust);
        bool done = !stat_at(stream->fd, "", &status) || fail_on(capture, edit, errno, failure);
        if (done && (stream->borrowed || S_ISREG(status.stx_mode))) {
            if (begin_stream(capture, stream, &status, batch, failure)) return true;
            done = false;
        }
        stream_close(stream);
        if (!done) return false;
    }
    bool is_file = false;
    return capture_other(capture, edit, batch, &is_file, failure) &&
           (!is_file || leave_out(table_entry(capture->edits, edit), node));
}

/* Closes a stream that was read to its end. Sets `*steady` if the file did not change meanwhile. */
static bool end_stream(struct capture *capture, struct stream *stream, bool *steady,
                       struct failure *failure) {
    struct node *node = capture_node(capture, stream->edit), after = {0};
    struct statx status;
    bool done = !stat_at(stream->fd, "", &status) || fail_on(capture, stream->edit, errno, failure);
    stream_close(stream);
    if (!done) return false;
    node_set_stat(&after, &status);
    *steady = nodes_same_stat(&after, &stream->before) &&
              (S_ISBLK(after.mode) || after.size == table_entry(capture->edits, stream->edit)->size);
    if (!*steady) node->flags |= NODE_DISTURBED;
    if (stream->quiet) trust_if_old(capture, node);
    return true;
}

/* Reads up to `length` bytes at the stream's position into the batch, and cuts them into chunks. */
static bool read_piece(struct capture *capture, struct stream *stream, size_t length, struct batch *batch,
                       struct failure *failure) {
    struct entry *entry = table_entry(capture->edits, stream->edit);
    ssize_t got = read_fully(stream->fd, batch->buffer + batch->used, length, stream->position);
    if (got < 0) return fail_on(capture, stream->edit, errno, failure);
    if ((size_t)got < length) entry->size = stream->position + got;
    struct piece piece = {
        .buffer = batch->buffer,
        .start = batch->used,
        .length = got,
        .offset = stream->position,
        .aligned = entry->flags & ENTRY_ALIGNED,
        .last = stream->position + got == entry->size,
        .item = stream->edit,
    };
    size_t consumed = chunker_cut(&capture->chunker, &piece, &batch->spans);
    stream->position += consumed;
    batch->used += consumed;
    capture->bytes_read += consumed;
    capture->bytes_passed += consumed;
    return !batch->spans.failed || fail_memory(failure);
}

static uint64_t block_floor(uint64_t offset) { return offset / CHUNK_BLOCK * CHUNK_BLOCK; }

/* Moves past any whole blocks of hole, and learns how far the data after them goes. */
static void seek_data(struct capture *capture, struct stream *stream, uint64_t size) {
    off_t data = lseek(stream->fd, stream->position, SEEK_DATA);
    bool no_more = data < 0 && errno == ENXIO;
    off_t hole = data < 0 ? -1 : lseek(stream->fd, data, SEEK_HOLE);
    stream->data_end = no_more ? 0 : hole < 0 ? size : (uint64_t)hole;
    if ((data < 0 && !no_more) || stream->position % CHUNK_BLOCK) return;
    uint64_t next = no_more || (uint64_t)data >= size ? size : block_floor(data);
    if (next <= stream->position) return;
    capture->bytes_passed += next - stream->position;
    stream->position = next;
}

/* Reads the written ranges, as far as the batch has room, and makes a chunk of each piece of a block. */
static bool read_written(struct capture *capture, struct stream *stream, struct batch *batch,
                         struct failure *failure) {
    struct entry *entry = table_entry(capture->edits, stream->edit);
    uint64_t from = stream->position;
    while (stream->position < entry->size && BATCH_SIZE - batch->used >= CHUNK_BLOCK) {
        struct range range = {entry->size, entry->size};
        if (stream->written.length) range = ranges_at(stream->written, 0);
        if (range.end > entry->size) range.end = entry->size;
        if (range.start > stream->position)
            stream->position = range.start < range.end ? range.start : range.end;
        if (stream->position >= stream->data_end && stream->position % CHUNK_BLOCK == 0 &&
            stream->position + MAX_CHUNK < range.end) {
            capture->bytes_passed += stream->position - from;
            seek_data(capture, stream, range.end);
            from = stream->position;
        }
        uint64_t end = block_floor(stream->position) + CHUNK_BLOCK;
        struct span span = {stream->position, batch->used,
                            (end < range.end ? end : range.end) - stream->position, stream->edit};
        ssize_t got = read_fully(stream->fd, batch->buffer + span.start, span.length, span.offset);
        if (got != span.length) return fail_on(capture, stream->edit, got < 0 ? errno : ENODATA, failure);
        if (!is_zero(batch->buffer + span.start, got) && !array_append(&batch->spans, &span, sizeof span))
            return fail_memory(failure);
        batch->used += got;
        capture->bytes_read += got;
        if ((stream->position += got) == range.end && stream->written.length)
            stream->written =
                bytes_of(stream->written.data + sizeof range, stream->written.length - sizeof range);
    }
    capture->bytes_passed += stream->position - from;
    bool steady;
    return stream->position < entry->size || end_stream(capture, stream, &steady, failure);
}

bool stream_read(struct capture *capture, struct stream *stream, struct batch *batch,
                 struct failure *failure) {
    if (stream->written.data) return read_written(capture, stream, batch, failure);
    struct entry *entry = table_entry(capture->edits, stream->edit);
    /* Enough that a piece always ends a chunk, and that the first is never taken for a small file. */
    size_t least = entry->flags & ENTRY_ALIGNED ? CHUNK_BLOCK : MAX_CHUNK + 2 * CHUNK_BLOCK;
    while (stream->position < entry->size && !(entry->flags & ENTRY_SAME_DATA)) {
        if (BATCH_SIZE - batch->used < least) return true;
        if (stream->position >= stream->data_end && entry->size > MAX_CHUNK)
            seek_data(capture, stream, entry->size);
        uint64_t end = stream->data_end + CHUNK_BLOCK - 1,
                 room = stream->position + (BATCH_SIZE - batch->used);
        if (end < stream->position + least) end = stream->position + least;
        end = block_floor(end < room ? end : room);
        if (end > entry->size) end = entry->size;
        if (!read_piece(capture, stream, end - stream->position, batch, failure)) return false;
    }
    bool steady;
    return end_stream(capture, stream, &steady, failure);
}

bool capture_entry(struct capture *capture, uint32_t edit, struct batch *batch, bool *too_large,
                   struct failure *failure) {
    struct entry *entry = table_entry(capture->edits, edit);
    const struct node *node = capture_node(capture, edit);
    bool is_file = S_ISREG(node->mode) || node->flags & NODE_IMAGE, steady = false;
    if (!is_file && !capture_other(capture, edit, batch, &is_file, failure)) return false;
    *too_large = is_file && (node->flags & NODE_IMAGE || node->size > WHOLE_FILE_LIMIT ||
                             capture_confinement(capture, edit).data);
    if (!is_file || *too_large) return true;

    /* A file that changes under the read may well hold still the next time. */
    size_t used = batch->used, spans = batch->spans.size;
    for (int attempt = 0; !steady && attempt < READ_ATTEMPTS; attempt++) {
        batch->used = used, batch->spans.size = spans;
        struct stream stream;
        if (!stream_open(capture, edit, batch, &stream, failure)) return false;
        if (stream.fd < 0) return true;
        bool unread = entry->flags & ENTRY_SAME_DATA || stream.position;
        *too_large = !unread && entry->size > BATCH_SIZE - used;
        if (*too_large || !(unread || read_piece(capture, &stream, entry->size, batch, failure))) {
            stream_close(&stream);
            return *too_large;
        }
        if (!end_stream(capture, &stream, &steady, failure)) return false;
    }
    return true;
}
