/* The metadata of a restored entry: its owner, xattrs, mode and time. */
#include <fcntl.h>

#include "target.h"

int target_open(const struct target *target, uint32_t index, struct cursor *cursor, int flags) {
    int parent = cursor_move(cursor, target->origin->fd, target_key(target, index));
    if (S_ISDIR(table_entry(target->wanted, index)->mode)) flags |= O_DIRECTORY;
    return parent < 0 ? -1
                      : openat(parent, cursor->name, flags | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
}

mode_t target_first_mode(const struct target *target, const struct entry *entry) {
    bool simple = entry->uid == target->user && entry->gid == target->group && !entry->xattrs_length;
    return simple ? entry->mode & 0777 : 0600;
}

struct change {
    struct target *target;
    const struct entry *entry;
    struct inode inode;
    struct statx status;
    bool stale; /* `status` is out of date. */
    bool exact;
};

/* Returns the errno if it is one to fail on. */
static int outcome(struct change *change, int error, enum omission omission) {
    change->stale = true;
    if (!is_refusal(error)) return error;
    change->target->omitted[omission]++;
    change->exact = false;
    return 0;
}

static int change_mode(const struct inode *inode, mode_t mode) {
    return (inode->path[0] ? chmod(inode->path, mode) : fchmod(inode->fd, mode)) ? errno : 0;
}

/* Nothing that follows moves the mtime, so it can go first, while the entry is still ours. */
static int set_time(struct change *change) {
    const struct entry *entry = change->entry;
    struct timespec times[2] = {{.tv_nsec = UTIME_OMIT}, {entry->mtime, entry->mtime_ns}};
    const struct inode *inode = &change->inode;
    if ((inode->path[0] ? utimensat(AT_FDCWD, inode->path, times, 0) : futimens(inode->fd, times)) &&
        !is_refusal(errno))
        return errno;
    if (stat_at(inode->fd, "", &change->status)) return errno;
    if (change->status.stx_mtime.tv_sec == entry->mtime &&
        change->status.stx_mtime.tv_nsec == entry->mtime_ns)
        return 0;
    return outcome(change, EINVAL, OMITTED_TIME);
}

static int set_xattrs(struct change *change, bool fresh, struct array *present) {
    struct bytes wanted = entry_xattrs(change->target->wanted, change->entry);
    present->size = 0;
    int error = fresh ? 0 : xattrs_read(&change->inode, present);
    if (!error && bytes_equal(wanted, bytes_of(present->data, present->size))) return 0;
    /* Changing a `user.` attribute takes the right to write. */
    if (change->target->user && !S_ISLNK(change->entry->mode) && !(change->status.stx_mode & 0200))
        change_mode(&change->inode, (change->status.stx_mode & 0777) | 0200);
    if (!error) error = xattrs_write(&change->inode, bytes_of(present->data, present->size), wanted);
    return outcome(change, error, OMITTED_XATTRS);
}

/* A change of owner clears set-ID bits and capabilities, and an ACL changes the mode: hence the order. */
static int set_all(struct change *change, bool fresh, struct array *scratch) {
    const struct entry *entry = change->entry;
    mode_t mode = entry->mode & 07777;
    int error = set_time(change);
    if (!error && (change->status.stx_uid != entry->uid || change->status.stx_gid != entry->gid)) {
        int refused = fchownat(change->inode.fd, "", entry->uid, entry->gid, AT_EMPTY_PATH) ? errno : 0;
        /* Under another owner, these bits would grant what the snapshot never did. */
        if (refused && !S_ISDIR(entry->mode)) mode &= ~(S_ISUID | S_ISGID);
        error = outcome(change, refused, OMITTED_OWNER);
    }
    if (!error) error = set_xattrs(change, fresh, scratch);
    if (!error && !S_ISLNK(entry->mode) && (change->stale || (change->status.stx_mode & 07777) != mode))
        error = outcome(change, change_mode(&change->inode, mode), OMITTED_MODE);
    if (!error && change->stale && stat_at(change->inode.fd, "", &change->status)) error = errno;
    return error;
}

bool target_set_metadata(struct target *target, uint32_t index, struct inode inode, bool fresh,
                         struct batch *batch, struct failure *failure) {
    if (target->onto_device) return true;
    const struct entry *entry = table_entry(target->wanted, index);
    struct change change = {.target = target, .entry = entry, .inode = inode, .exact = true};
    /* Only directories that are ours have had their default ACL taken off. */
    int error = set_all(&change, fresh && !target_may_inherit(target, index), &batch->xattrs);
    if (error) return fail_at_key(failure, error, "set the metadata of", target_key(target, index));
    struct node *node = listing_node(&target->result, index);
    node_set_stat(node, &change.status);
    node->flags = 0;
    if ((!fresh && target_slot(target, index)->has_writer) ||
        (S_ISREG(entry->mode) && node->size != entry->size))
        return true;
    node->flags = change.exact && node->mode == entry->mode ? NODE_KNOWN : NODE_DATA_KNOWN;
    return true;
}
