/* The stages of a restore that change the shape of the tree. */
#include <fcntl.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include "target.h"

enum { ENTRIES_A_STEP = 512 };

static bool fail_on(const struct target *target, uint32_t index, const char *what, struct failure *failure) {
    return fail_at_key(failure, errno, what, target_key(target, index));
}

static void let_owner_write(int directory) {
    struct statx status;
    if (!stat_at(directory, "", &status) && status.stx_uid && status.stx_uid == geteuid() &&
        (status.stx_mode & 0700) != 0700)
        chmod(inode_of(directory, true).path, (status.stx_mode & 07777) | 0700);
}

/* Makes a directory, or readies one that exists, so that its children can be changed and inherit nothing.
 * Two threads may do this for the same one at once. */
static bool open_one_directory(struct target *target, uint32_t index, struct cursor *cursor,
                               struct failure *failure) {
    struct slot *slot = target_slot(target, index);
    if (slot->action == ACTION_CREATE) {
        int parent = cursor_move(cursor, target->origin->fd, target_key(target, index));
        if (parent < 0 || (mkdirat(parent, cursor->name, 0700) && errno != EEXIST))
            return fail_on(target, index, "create", failure);
    }
    if (slot->action == ACTION_CREATE ? target_may_inherit(target, index) : slot->action != ACTION_SKIP) {
        int fd = target_open(target, index, cursor, O_PATH);
        if (fd < 0) return fail_on(target, index, "open", failure);
        let_owner_write(fd);
        removexattr(inode_of(fd, true).path, XATTR_DEFAULT_ACL);
        close(fd);
    }
    slot->open_for_changes = true;
    return true;
}

static bool is_missing(const struct slot *slot) {
    return slot->action == ACTION_CREATE && !slot->open_for_changes;
}

static bool open_directory(struct target *target, uint32_t index, struct cursor *cursor,
                           struct failure *failure) {
    while (!target_slot(target, index)->open_for_changes) {
        /* Find the outermost directory that has to come first. It is nearly always this one. */
        uint32_t outermost = index;
        while (target_slot(target, outermost)->action == ACTION_CREATE) {
            uint32_t parent = target_slot(target, outermost)->parent;
            if (target_slot(target, parent)->open_for_changes) break;
            outermost = parent;
        }
        if (!open_one_directory(target, outermost, cursor, failure)) return false;
    }
    return true;
}

/* Children come after their directory, so removals are taken from the end. */
bool target_remove(struct target *target, bool *more, struct failure *failure) {
    struct cursor cursor = {0};
    for (int done = 0; done < ENTRIES_A_STEP && target->removals.size && !failure->code; done++) {
        target->removals.size -= sizeof(struct removal);
        const struct removal *removal = (struct removal *)(target->removals.data + target->removals.size);
        if (removal->parent != NO_INDEX && !open_directory(target, removal->parent, &cursor, failure)) break;
        int parent = cursor_move(&cursor, target->origin->fd, removal_key(target, removal));
        int flags = removal->is_directory ? AT_REMOVEDIR : 0;
        if (parent >= 0 && !unlinkat(parent, cursor.name, flags)) continue;
        if (parent >= 0 && errno == EACCES && !target->single_file) {
            let_owner_write(parent);
            if (!unlinkat(parent, cursor.name, flags)) continue;
        }
        if (errno != ENOENT) fail_at_key(failure, errno, "remove", removal_key(target, removal));
    }
    cursor_close(&cursor);
    *more = target->removals.size;
    return !failure->code;
}

/* Returns the directory in which the entry's name, left in the cursor, is now free; or -1. */
static int make_way(struct target *target, uint32_t index, struct cursor *cursor, struct failure *failure) {
    const struct slot *slot = target_slot(target, index);
    if (!open_directory(target, slot->parent, cursor, failure)) return -1;
    int parent = cursor_move(cursor, target->origin->fd, target_key(target, index));
    if (parent >= 0 && (slot->found == NO_INDEX || !unlinkat(parent, cursor->name, 0) || errno == ENOENT))
        return parent;
    fail_on(target, index, "replace", failure);
    return -1;
}

/* Finishes a file that lacks nothing, and otherwise notes which inode the frames must go to. */
static bool hand_over_file(struct target *target, uint32_t index, int fd, struct batch *batch,
                           struct failure *failure) {
    struct slot *slot = target_slot(target, index);
    if (!slot->unwritten)
        return target_set_metadata(target, index, inode_of(fd, false), slot->action == ACTION_CREATE, batch,
                                   failure);
    struct statx status;
    if (stat_at(fd, "", &status)) return fail_on(target, index, "examine", failure);
    node_set_stat(listing_node(&target->result, index), &status);
    return slot->on_disk = true;
}

static int clear_gaps(const struct target *target, const struct entry *entry, int fd) {
    uint64_t start = 0;
    for (uint32_t at = 0; at <= entry->extent_count; at++) {
        const struct extent *next =
            at < entry->extent_count ? table_extent(target->wanted, entry->first_extent + at) : NULL;
        uint64_t end = next ? next->offset : entry->size;
        int error = range_has_data(fd, start, end, NULL, 0) ? zero_range(fd, start, end - start) : 0;
        if (error) return error;
        if (next) start = next->offset + next->length;
        array_shed_sometimes(at);
    }
    return 0;
}

static uint32_t missing_extents(const struct target *target, const struct entry *entry) {
    uint32_t missing = 0;
    for (uint32_t at = 0; at < entry->extent_count; at++)
        missing += !target->present.data[entry->first_extent + at];
    return missing;
}

static bool clone_file(struct target *target, uint32_t index, struct batch *batch, struct failure *failure) {
    const struct entry *entry = table_entry(target->wanted, index);
    struct slot *slot = target_slot(target, index);
    int parent = make_way(target, index, &batch->cursor, failure);
    if (parent < 0) return false;
    int fd = openat(parent, batch->cursor.name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0) return fail_on(target, index, "create", failure);
    int error = 0;
    if (!target_clone(target, index, fd)) {
        memset(target->present.data + entry->first_extent, false, entry->extent_count);
        if (ftruncate(fd, 0)) error = errno;
    }
    if (!error && ftruncate(fd, entry->size)) error = errno;
    if (!error && slot->data_in_holes) error = clear_gaps(target, entry, fd);
    slot->unwritten = missing_extents(target, entry);
    bool done = error ? fail_at_key(failure, error, "write", target_key(target, index))
                      : hand_over_file(target, index, fd, batch, failure);
    close(fd);
    return done;
}

static bool create_file(struct target *target, uint32_t index, struct batch *batch, struct failure *failure) {
    const struct entry *entry = table_entry(target->wanted, index);
    struct slot *slot = target_slot(target, index);
    if (slot->has_donor) return clone_file(target, index, batch, failure);
    memset(target->present.data + entry->first_extent, false, entry->extent_count);
    slot->unwritten = entry->extent_count;
    /* Most files lie in one frame, and are made when it is written, with a single open. */
    bool one_frame = entry->extent_count;
    for (uint32_t at = 1; at < entry->extent_count && one_frame; at++)
        one_frame = table_extent(target->wanted, entry->first_extent + at)->frame ==
                    table_extent(target->wanted, entry->first_extent)->frame;
    if (one_frame && slot->found == NO_INDEX)
        return open_directory(target, slot->parent, &batch->cursor, failure);
    int parent = make_way(target, index, &batch->cursor, failure);
    if (parent < 0 || one_frame) return parent >= 0;
    mode_t mode = entry->extent_count ? 0600 : target_first_mode(target, entry);
    int fd = openat(parent, batch->cursor.name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0) return fail_on(target, index, "create", failure);
    bool done = (!entry->size || !ftruncate(fd, entry->size) || fail_on(target, index, "write", failure)) &&
                hand_over_file(target, index, fd, batch, failure);
    close(fd);
    return done;
}

static bool is_as_found(const struct target *target, uint32_t index, int fd) {
    const struct node *found = listing_node(&target->walk->found, target_slot(target, index)->found);
    struct statx status;
    return !stat_at(fd, "", &status) && status.stx_ino == found->inode &&
           (status.stx_mode & S_IFMT) == (found->mode & S_IFMT) && status.stx_nlink <= found->links;
}

static bool update_file(struct target *target, uint32_t index, struct batch *batch, struct failure *failure) {
    const struct entry *entry = table_entry(target->wanted, index);
    struct slot *slot = target_slot(target, index);
    bool writes = slot->data_differs || slot->data_in_holes;
    int fd = target_open(target, index, &batch->cursor, writes ? O_WRONLY : O_RDONLY);
    if (fd < 0 && target->onto_device) return fail_on(target, index, "open", failure);
    if (fd < 0 || !is_as_found(target, index, fd)) {
        /* Read-only for this user, a running program, or swapped since the walk. */
        if (fd >= 0) close(fd);
        slot->action = ACTION_CREATE;
        return create_file(target, index, batch, failure);
    }
    slot->unwritten = missing_extents(target, entry);
    int error = slot->data_differs && !target->onto_device && ftruncate(fd, entry->size) ? errno : 0;
    if (!error && slot->data_in_holes) error = clear_gaps(target, entry, fd);
    bool done = error ? fail_at_key(failure, error, "write", target_key(target, index))
                      : hand_over_file(target, index, fd, batch, failure);
    close(fd);
    return done;
}

static int make_special(const struct target *target, const struct entry *entry, int parent,
                        const char *name) {
    if (!S_ISLNK(entry->mode))
        return mknodat(parent, name, (entry->mode & S_IFMT) | 0600,
                       makedev(entry->size >> 32, (uint32_t)entry->size));
    char link[MAX_LINK_TARGET + 1];
    memcpy(link, entry_target(target->wanted, entry).data, entry->target_length);
    link[entry->target_length] = 0;
    return symlinkat(link, parent, name);
}

/* Symlinks, FIFOs and devices. */
static bool prepare_special(struct target *target, uint32_t index, struct batch *batch,
                            struct failure *failure) {
    const struct entry *entry = table_entry(target->wanted, index);
    struct slot *slot = target_slot(target, index);
    bool fresh = slot->action == ACTION_CREATE;
    if (fresh) {
        int parent = make_way(target, index, &batch->cursor, failure);
        if (parent < 0) return false;
        if (make_special(target, entry, parent, batch->cursor.name)) {
            if (errno != EPERM || !(S_ISCHR(entry->mode) || S_ISBLK(entry->mode)))
                return fail_on(target, index, "create", failure);
            target->omitted[OMITTED_DEVICE]++;
            slot->action = ACTION_SKIP;
            return true;
        }
    }
    int fd = target_open(target, index, &batch->cursor, O_PATH);
    if (fd < 0) return fail_on(target, index, "open", failure);
    struct statx status;
    if (stat_at(fd, "", &status)) {
        fail_on(target, index, "examine", failure);
        close(fd);
        return false;
    }
    bool ours = fresh ? status.stx_nlink == 1 && (status.stx_mode & S_IFMT) == (entry->mode & S_IFMT)
                      : is_as_found(target, index, fd);
    bool done = ours ? target_set_metadata(target, index, inode_of(fd, true), fresh, batch, failure)
                     : fail_at_key(failure, FAILURE_REFUSED, REPLACED_MEANWHILE, target_key(target, index));
    close(fd);
    return done;
}

static bool prepare_entry(struct target *target, uint32_t index, struct batch *batch,
                          struct failure *failure) {
    const struct slot *slot = target_slot(target, index);
    mode_t mode = table_entry(target->wanted, index)->mode;
    if (S_ISDIR(mode)) return !is_missing(slot) || open_directory(target, index, &batch->cursor, failure);
    if (slot->action != ACTION_CREATE && slot->action != ACTION_UPDATE) return true;
    if (!S_ISREG(mode)) return prepare_special(target, index, batch, failure);
    return (slot->action == ACTION_CREATE ? create_file : update_file)(target, index, batch, failure);
}

typedef bool entry_work(struct target *target, uint32_t index, struct batch *batch, struct failure *failure);

static bool step(struct target *target, entry_work *work, struct batch *batch, bool *more,
                 struct failure *failure) {
    uint32_t count = table_count(target->wanted);
    pthread_mutex_lock(&target->lock);
    uint32_t index = target->next, end = count - index > ENTRIES_A_STEP ? index + ENTRIES_A_STEP : count;
    target->next = end;
    pthread_mutex_unlock(&target->lock);
    *more = end < count;
    while (index < end && work(target, index, batch, failure)) index++;
    cursor_close(&batch->cursor);
    return index == end;
}

bool target_prepare(struct target *target, struct batch *batch, bool *more, struct failure *failure) {
    return step(target, prepare_entry, batch, more, failure);
}

static bool make_link(struct target *target, uint32_t index, struct cursor *from, struct cursor *to,
                      struct failure *failure) {
    struct slot *slot = target_slot(target, index), *leader = target_slot(target, slot->leader);
    if (leader->action == ACTION_SKIP) {
        target->omitted[OMITTED_DEVICE]++;
        slot->action = ACTION_SKIP;
        return true;
    }
    leader->relinked = true;
    if (leader->action == ACTION_UPDATE && slot->found != NO_INDEX &&
        listing_node(&target->walk->found, slot->found)->inode ==
            listing_node(&target->result, slot->leader)->inode)
        return true;
    int parent = make_way(target, index, to, failure);
    if (parent < 0) return false;
    int source = cursor_move(from, target->origin->fd, target_key(target, slot->leader));
    return (source >= 0 && !linkat(source, from->name, parent, to->name, 0)) ||
           fail_on(target, index, "link", failure);
}

/* New links have moved the inode's ctime. Its data is still known if nothing else about it has moved. */
static void refresh_link(struct target *target, uint32_t index, struct cursor *cursor) {
    struct node *node = listing_node(&target->result, index);
    struct node before = *listing_node(&target->result, target_slot(target, index)->leader);
    int parent = cursor_move(cursor, target->origin->fd, target_key(target, index));
    struct statx status;
    node->flags = 0;
    if (parent < 0 || stat_at(parent, cursor->name, &status)) return;
    node_set_stat(node, &status);
    before.ctime = node->ctime;
    if (nodes_same_stat(node, &before)) node->flags = before.flags;
}

bool target_link(struct target *target, struct batch *batch, struct failure *failure) {
    struct cursor from = {0};
    uint32_t count = table_count(target->wanted);
    for (uint32_t index = 0; index < count && !failure->code; index++)
        if (target_slot(target, index)->action == ACTION_LINK)
            make_link(target, index, &from, &batch->cursor, failure);
    for (uint32_t index = 0; index < count && !failure->code; index++)
        if (target_slot(target, target_slot(target, index)->leader)->relinked)
            refresh_link(target, index, &from);
    cursor_close(&from);
    cursor_close(&batch->cursor);
    target->next = 0;
    return !failure->code;
}

static bool needs_closing(const struct target *target, uint32_t index) {
    const struct slot *slot = target_slot(target, index);
    return S_ISDIR(table_entry(target->wanted, index)->mode) && slot->action != ACTION_SKIP &&
           (slot->open_for_changes || slot->action == ACTION_UPDATE);
}

static bool close_directory(struct target *target, uint32_t index, struct batch *batch,
                            struct failure *failure) {
    int fd = target_open(target, index, &batch->cursor, O_RDONLY);
    if (fd < 0) return fail_on(target, index, "open", failure);
    bool fresh = target_slot(target, index)->action == ACTION_CREATE;
    bool done = target_set_metadata(target, index, inode_of(fd, false), fresh, batch, failure);
    close(fd);
    return done;
}

/* The top directory keeps others out until the end, and one that its owner cannot enter would keep us out. */
static bool must_wait(const struct target *target, uint32_t index) {
    return !index || !(table_entry(target->wanted, index)->mode & S_IXUSR);
}

static bool close_if_free(struct target *target, uint32_t index, struct batch *batch,
                          struct failure *failure) {
    return !needs_closing(target, index) || must_wait(target, index) ||
           close_directory(target, index, batch, failure);
}

bool target_close(struct target *target, struct batch *batch, bool *more, struct failure *failure) {
    return step(target, close_if_free, batch, more, failure);
}

bool target_finish(struct target *target, struct batch *batch, struct failure *failure) {
    uint32_t count = table_count(target->wanted);
    for (uint32_t index = count; index-- > 0 && !failure->code;)
        if (needs_closing(target, index) && must_wait(target, index))
            close_directory(target, index, batch, failure);
    cursor_close(&batch->cursor);
    if (failure->code) return false;

    int64_t newest = 0;
    for (uint32_t index = 0; index < count; index++)
        if (listing_node(&target->result, index)->ctime > newest)
            newest = listing_node(&target->result, index)->ctime;
    /* Once the clock has moved on, any write gives a ctime that differs from the one noted. */
    int64_t now = file_clock_pass(newest);
    for (uint32_t index = 0; index < count; index++) {
        struct node *node = listing_node(&target->result, index);
        const struct entry *entry = table_entry(target->wanted, index);
        if (!target->origin->trust || !ctime_is_before(node->ctime, now) || entry->flags & ENTRY_ALIGNED)
            node->flags = 0;
        node->flags = (node->flags & (NODE_KNOWN | NODE_LISTED)) | NODE_SAVED;
        node->link_group = entry->link_group;
        if (entry->link_count && node->links < 2) node->flags &= ~NODE_METADATA_KNOWN;
    }
    return true;
}
