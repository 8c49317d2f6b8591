#include "walk.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../fs/xattrs.h"
#include "ignore_files.h"
#include "scan.h"

#ifndef STATX_ATTR_MOUNT_ROOT
#define STATX_ATTR_MOUNT_ROOT 0x2000
#endif

enum { NODES_A_STEP = 4096 };

_Static_assert(offsetof(struct dirent, d_name) == 19, "getdents64 fills these; define _FILE_OFFSET_BITS=64");

static int compare_nodes(const void *a, const void *b, void *listing) {
    return bytes_compare(node_name(listing, a), node_name(listing, b));
}

static bool read_names(struct scan *scan) {
    _Alignas(8) char buffer[32 << 10];
    for (long size; (size = syscall(SYS_getdents64, scan->fd, buffer, sizeof buffer));) {
        if (size < 0 && errno == ENOENT) return scan->incomplete = true;
        if (size < 0) return fail_here(scan, errno, "list");
        for (char *at = buffer; at < buffer + size; at += ((struct dirent *)at)->d_reclen) {
            const char *text = at + offsetof(struct dirent, d_name);
            if (!strcmp(text, ".") || !strcmp(text, "..")) continue;
            struct bytes name = bytes_of(text, strlen(text));
            if (!name_is_valid(name)) return enter_name(scan, name) && fail_here(scan, ENAMETOOLONG, "list");
            if (!listing_add(&scan->children, name)) return fail_memory(scan->failure);
        }
    }
    struct listing *children = &scan->children;
    uint32_t count = listing_count(children), distinct = count > 0;
    if (count) qsort_r(children->nodes.data, count, sizeof(struct node), compare_nodes, children);
    /* A name that is renamed while it is listed can come twice. */
    for (uint32_t index = 1; index < count; index++)
        if (compare_nodes(listing_node(children, distinct - 1), listing_node(children, index), children))
            *listing_node(children, distinct++) = *listing_node(children, index);
    children->nodes.size = distinct * sizeof(struct node);
    return true;
}

static bool copy_names(struct scan *scan, const struct listing *from, const struct node *directory) {
    for (uint32_t index = 0; index < directory->child_count; index++)
        if (!listing_add(&scan->children,
                         node_name(from, listing_node(from, directory->first_child + index))))
            return fail_memory(scan->failure);
    return true;
}

/* Sets `scan->key` to the key of a child of the directory. With no name, all such keys start with it. */
static bool make_key(struct scan *scan, struct bytes name) {
    struct array *key = &scan->key;
    key->size = 0;
    array_append(key, scan->task.path, scan->task.path_length);
    array_append(key, "", 1);
    if (!array_append(key, name.data, name.length)) return fail_memory(scan->failure);
    for (size_t at = 0; at < scan->task.path_length; at++)
        if (key->data[at] == '/') key->data[at] = 0;
    return true;
}

static bool drop_other_names(struct scan *scan) {
    struct listing *children = &scan->children;
    uint32_t kept = 0;
    for (uint32_t index = 0; index < listing_count(children); index++) {
        if (!make_key(scan, node_name(children, listing_node(children, index)))) return false;
        if (key_set_holds(&scan->walk->only, bytes_of(scan->key.data, scan->key.size)))
            *listing_node(children, kept++) = *listing_node(children, index);
    }
    children->nodes.size = kept * sizeof(struct node);
    return true;
}

/* Finds the children that are in `only`. The directory is not listed if that names each of them. */
static bool choose_names(struct scan *scan) {
    const struct key_set *only = &scan->walk->only;
    scan->narrowed = scan->incomplete = true;
    if (!make_key(scan, bytes_of(NULL, 0))) return false;
    struct bytes prefix = bytes_of(scan->key.data, scan->key.size);
    size_t first = key_set_rank(only, prefix), end = first;
    bool named = first % 2 == 0;
    for (; named && end < key_set_count(only) && bytes_start_with(key_set_bound(only, end), prefix); end += 2)
        named = key_set_is_single(only, end) && key_is_valid(key_set_bound(only, end));
    if (!named) return read_names(scan) && drop_other_names(scan);
    for (size_t index = first; index < end; index += 2)
        if (!listing_add(&scan->children, key_name(key_set_bound(only, index))))
            return fail_memory(scan->failure);
    return true;
}

/* Steps through a directory's children in another listing, for names that come in order. */
struct follower {
    const struct listing *listing;
    uint32_t next, end;
};

static struct follower follow(const struct listing *listing, const struct node *directory) {
    if (!directory) return (struct follower){0};
    return (struct follower){listing, directory->first_child,
                             directory->first_child + directory->child_count};
}

static const struct node *counterpart(struct follower *follower, struct bytes name) {
    for (; follower->next < follower->end; follower->next++) {
        const struct node *node = listing_node(follower->listing, follower->next);
        int order = compare_name(&name, node, follower->listing);
        if (order <= 0) return order ? NULL : node;
    }
    return NULL;
}

static bool is_own(const struct walk *walk, const struct node *node) {
    for (size_t index = 0; index < ARRAY_COUNT(walk->own, struct file_id); index++) {
        const struct file_id *own = ARRAY_ITEMS(walk->own, struct file_id) + index;
        if (own->inode == node->inode && own->device == node->device) return true;
    }
    return false;
}

static bool is_excluded(const struct scan *scan, bool is_directory) {
    if (!scan->walk->excludes.patterns.size && !scan->task.rules) return false;
    struct bytes path = bytes_of(scan->path.data, scan->path.size);
    enum verdict verdict = rules_judge(&scan->walk->excludes, path, is_directory);
    return (verdict ? verdict : rules_judge(scan->task.rules, path, is_directory)) == VERDICT_IGNORED;
}

static void compare_with_cache(struct scan *scan, struct node *node, const struct node *cached) {
    if (cached && nodes_same_stat(node, cached)) {
        node->flags |= cached->flags & (scan->walk->known_flags | NODE_LISTED);
        if (scan->task.replaced) node->flags &= ~NODE_METADATA_KNOWN;
        if (!S_ISDIR(node->mode)) node->link_group = cached->link_group;
    }
    if (!(node->flags & NODE_DATA_KNOWN) && node->ctime > scan->newest_ctime)
        scan->newest_ctime = node->ctime;
}

/* Queues the directory whose path is in `scan->path`. */
static bool descend(struct scan *scan, struct node *node, struct task task) {
    task.index = node - listing_node(&scan->children, 0);
    task.device = node->device;
    task.ctime = node->ctime;
    task.names_known = node->flags & NODE_LISTED;
    task.kept = node->flags & NODE_KEPT;
    task.unsaved = !(node->flags & NODE_SAVED);
    task.merged = scan->task.merged, task.replaced = scan->task.replaced;
    node->flags &= ~NODE_LISTED;
    if (scan->path.size) array_append(&scan->path, "/", 1);
    task.path_length = scan->path.size;
    task.path = scan->path.failed ? NULL : malloc(task.path_length + 1);
    if (task.path && array_append(&scan->subdirectories, &task, sizeof task)) {
        memcpy(task.path, scan->path.data, task.path_length);
        return true;
    }
    free(task.path);
    return fail_memory(scan->failure);
}

/* A mount that is dead, or another user's, refuses `stat`, but the kernel still says that it is one. */
static bool stat_closed_mount(int directory, const char *name, struct statx *status) {
    if (statx(directory, name, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC, 0, status) ||
        !(status->stx_attributes & STATX_ATTR_MOUNT_ROOT))
        return false;
    if (!status->stx_mode) status->stx_mode = S_IFDIR | 0700;
    return true;
}

static bool is_mount(const struct scan *scan, const struct node *node, const struct statx *status) {
    if (status->stx_attributes_mask & STATX_ATTR_MOUNT_ROOT)
        return status->stx_attributes & STATX_ATTR_MOUNT_ROOT;
    return S_ISDIR(node->mode) && node->device != scan->task.device;
}

static void unlock_directory(int parent, const char *name, struct node *node) {
    if ((node->mode & 0500) == 0500 || !node->uid || node->uid != geteuid()) return;
    int fd = openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0) return;
    struct statx status;
    if (!chmod(inode_of(fd, true).path, (node->mode & 07777) | 0700) && !stat_at(fd, "", &status))
        node_set_stat(node, &status);
    close(fd);
}

/* Queues a layer's directory that is left out, since a write in it still counts as one. */
static bool descend_unsaved(struct scan *scan, struct node *node, const struct node *cached) {
    if (scan->path.size + MAX_NAME + 2 > MAX_KEY) {
        scan->walk->too_deep = true;
        return true;
    }
    if (cached && nodes_same_stat(node, cached)) node->flags |= cached->flags & NODE_LISTED;
    return descend(scan, node, (struct task){.cached = cached, .origin = scan->task.origin});
}

static bool is_whiteout(const struct statx *status) {
    return S_ISCHR(status->stx_mode) && !status->stx_rdev_major && !status->stx_rdev_minor;
}

static bool examine(struct scan *scan, struct node *node, const struct node *cached,
                    const struct node *guide) {
    struct walk *walk = scan->walk;
    struct bytes name = node_name(&scan->children, node);
    const char *text = (const char *)name.data;
    if (!enter_name(scan, name)) return false;
    struct statx status;
    int error = stat_at(scan->fd, text, &status) ? errno : 0;
    if (error && !is_gone(error) && !stat_closed_mount(scan->fd, text, &status))
        return fail_here(scan, error, "examine");
    if (is_gone(error)) {
        scan->incomplete = true;
        node->flags = scan->task.unsaved         ? NODE_IN_UNSAVED
                      : is_excluded(scan, false) ? NODE_EXCLUDED
                                                 : NODE_DISTURBED;
        return true;
    }
    node_set_stat(node, &status);
    bool is_directory = S_ISDIR(node->mode);
    bool wanted = guide && is_directory == S_ISDIR(guide->mode);
    struct bytes path = bytes_of(scan->path.data, scan->path.size);

    if (walk->is_layer && is_whiteout(&status))
        node->flags = NODE_WHITEOUT | (scan->task.unsaved ? NODE_IN_UNSAVED : 0);
    else if (scan->task.unsaved)
        node->flags = NODE_IN_UNSAVED;
    else if (!wanted && is_excluded(scan, is_directory))
        node->flags = NODE_EXCLUDED;
    else if (is_own(walk, node))
        node->flags = NODE_OWN;
    else if (is_mount(scan, node, &status))
        node->flags = NODE_MOUNT | (is_directory ? NODE_SAVED : 0);
    else if (S_ISSOCK(node->mode))
        node->flags = NODE_SOCKET;
    if (scan->task.kept ||
        (walk->keep.patterns.size && rules_judge(&walk->keep, path, is_directory) == VERDICT_IGNORED))
        node->flags |= NODE_KEPT;
    if (node->flags & ~(wanted ? NODE_KEPT : 0)) {
        bool is_listed = walk->is_layer && is_directory && !is_mount(scan, node, &status);
        return !is_listed || descend_unsaved(scan, node, cached);
    }

    node->flags |= NODE_SAVED;
    if (is_directory && walk->unlock) unlock_directory(scan->fd, text, node);
    bool may_be_vouched = !is_directory && key_set_count(&walk->vouched);
    if (may_be_vouched && !make_key(scan, name)) return false;
    if (may_be_vouched && key_set_holds(&walk->vouched, bytes_of(scan->key.data, scan->key.size)))
        node->flags |= NODE_DATA_KNOWN | NODE_VOUCHED;
    else
        compare_with_cache(scan, node, cached);
    if (!is_directory) return true;
    struct task task = {
        .cached = cached, .guide = guide, .origin = scan->task.origin, .rules = scan->task.rules};
    return descend(scan, node, task);
}

/* The marks by which a layer's directory was last saved. One that the layer lacked showed the lower's. */
static uint64_t marks_as_saved(const struct node *cached) {
    if (!cached) return MARKS_NONE;
    bool is_sure = S_ISDIR(cached->mode) && (cached->flags & (NODE_SAVED | NODE_DISTURBED)) == NODE_SAVED;
    return is_sure ? cached->marks : MARKS_UNKNOWN;
}

static bool read_marks(struct scan *scan) {
    struct task *task = &scan->task;
    struct inode inode = inode_of(scan->fd, false);
    int error = xattrs_read(&inode, &scan->xattrs);
    /* More xattrs than Linux can list. A save can still exclude the directory. */
    if (error == E2BIG)
        scan->marks = (struct marks){.lasting = task->ctime};
    else if (error)
        return fail_here(scan, error, "examine");
    else
        scan->marks = marks_in(bytes_of(scan->xattrs.data, scan->xattrs.size));
    scan->xattrs_digest = mix(bytes_hash(bytes_of(task->path, task->path_length)) ^ scan->marks.lasting);
    task->merged = !scan->marks.opaque && (task->merged || scan->marks.renamed);
    task->replaced |= error || scan->marks.placing != marks_as_saved(task->cached);
    return true;
}

static bool list_directory(struct scan *scan) {
    struct walk *walk = scan->walk;
    struct task *task = &scan->task;
    scan->path.size = 0;
    if (!array_append(&scan->path, task->path, task->path_length)) return fail_memory(scan->failure);
    size_t outer = *task->origin->name ? strlen(task->origin->name) + 1 : 0;
    struct bytes path = bytes_of(task->path + outer, task->path_length - outer - (task->path_length > outer));
    bool partial = task->guide && task->guide->flags & NODE_PARTIAL;
    bool limited = key_set_count(&walk->only), names_known = task->names_known && !limited;
    scan->incomplete = partial;
    scan->narrowed = false;
    bool is_read = walk->is_layer || !(names_known || partial);
    scan->fd = beneath_open(task->origin->fd, path, is_read ? O_RDONLY : O_PATH);
    scan->gone = scan->fd < 0;
    if (scan->gone) return (path.length && is_gone(errno)) || fail_here(scan, errno, "list");

    bool done = partial       ? copy_names(scan, walk->guide, task->guide)
                : limited     ? choose_names(scan)
                : names_known ? copy_names(scan, walk->cached, task->cached)
                              : read_names(scan);
    done = done && (!walk->is_layer || read_marks(scan)) && (task->unsaved || load_rules(scan));
    struct follower cached = follow(walk->cached, task->cached), guide = follow(walk->guide, task->guide);
    for (uint32_t index = 0; done && index < listing_count(&scan->children); index++) {
        struct node *node = listing_node(&scan->children, index);
        struct bytes name = node_name(&scan->children, node);
        done = examine(scan, node, counterpart(&cached, name), counterpart(&guide, name));
        if (walk->is_layer && !task->merged) node->flags |= NODE_OVER_NOTHING;
    }
    close(scan->fd);
    return done;
}

/* Moves the scan's nodes and tasks into the walk. The caller holds the lock. */
static bool publish(struct scan *scan) {
    struct walk *walk = scan->walk;
    struct listing *found = &walk->found, *children = &scan->children;
    uint32_t first = listing_count(found), count = listing_count(children);
    if (found->names.size + children->names.size >= UINT32_MAX) return fail_memory(scan->failure);
    for (uint32_t index = 0; index < count; index++) listing_node(children, index)->name += found->names.size;
    for (size_t index = 0; index < ARRAY_COUNT(scan->subdirectories, struct task); index++)
        ARRAY_ITEMS(scan->subdirectories, struct task)[index].index += first;
    if (!array_append(&found->names, children->names.data, children->names.size) ||
        !array_append(&found->nodes, children->nodes.data, children->nodes.size) ||
        !array_append(&walk->tasks, scan->subdirectories.data, scan->subdirectories.size))
        return fail_memory(scan->failure);
    scan->subdirectories.size = children->nodes.size = children->names.size = 0;
    if (scan->newest_ctime > walk->newest_ctime) walk->newest_ctime = scan->newest_ctime;
    return true;
}

static void publish_marks(struct scan *scan, struct node *node) {
    const struct task *task = &scan->task;
    scan->walk->xattrs_digest += scan->xattrs_digest;
    node->marks = scan->marks.placing;
    node->flags |= (task->merged ? NODE_MERGED : 0) | (scan->marks.renamed ? NODE_RENAMED : 0);
    if (task->replaced) node->flags = (node->flags & ~NODE_METADATA_KNOWN) | NODE_REPLACED;
}

static bool publish_directory(struct scan *scan) {
    struct walk *walk = scan->walk;
    struct node *node = listing_node(&walk->found, scan->task.index);
    node->first_child = listing_count(&walk->found);
    node->child_count = listing_count(&scan->children);
    if (walk->is_layer && !scan->gone) publish_marks(scan, node);
    if (scan->gone)
        node->flags = scan->task.unsaved ? node->flags : NODE_DISTURBED, node->mode = 0;
    else if (!scan->incomplete && scan->task.origin->trust &&
             ctime_is_before(scan->task.ctime, walk->started))
        node->flags |= NODE_LISTED;
    return publish(scan);
}

static void free_tasks(struct array *tasks) {
    for (size_t index = 0; index < ARRAY_COUNT(*tasks, struct task); index++)
        free(ARRAY_ITEMS(*tasks, struct task)[index].path);
    array_free(tasks);
}

static void scan_free(struct scan *scan) {
    listing_free(&scan->children);
    array_free(&scan->path);
    array_free(&scan->xattrs);
    array_free(&scan->key);
    free_tasks(&scan->subdirectories);
}

bool walk_step(struct walk *walk, bool *more, struct failure *failure) {
    struct scan scan = {.walk = walk, .failure = failure};
    pthread_mutex_lock(&walk->lock);
    for (size_t work = 0; work < NODES_A_STEP;) {
        while (!walk->failed && !walk->tasks.size && walk->running)
            pthread_cond_wait(&walk->changed, &walk->lock);
        if (walk->failed || !walk->tasks.size) break;
        walk->tasks.size -= sizeof scan.task;
        memcpy(&scan.task, walk->tasks.data + walk->tasks.size, sizeof scan.task);
        walk->running++;
        pthread_mutex_unlock(&walk->lock);

        bool listed = list_directory(&scan);
        work += listing_count(&scan.children) + 1;
        free(scan.task.path);

        pthread_mutex_lock(&walk->lock);
        walk->failed |= !listed || !publish_directory(&scan);
        walk->running--;
        pthread_cond_broadcast(&walk->changed);
    }
    *more = !walk->failed && (walk->tasks.size || walk->running);
    pthread_mutex_unlock(&walk->lock);
    scan_free(&scan);
    return !failure->code;
}

static bool add_origin(struct scan *scan, const struct origin *origin, const struct node *cached) {
    struct bytes name = bytes_of(origin->name, strlen(origin->name));
    struct node *node = listing_add(&scan->children, name);
    if (!node) return fail_memory(scan->failure);
    struct statx status;
    if (!enter_name(scan, name)) return false;
    if (stat_at(origin->fd, "", &status)) return fail_here(scan, errno, "examine");
    node_set_stat(node, &status);
    node->flags = NODE_SAVED | (S_ISDIR(node->mode) ? 0 : NODE_IMAGE);
    if (node->flags & NODE_IMAGE) return true;
    compare_with_cache(scan, node, cached);
    const struct node *guide = scan->walk->guide ? listing_node(scan->walk->guide, 0) : NULL;
    return descend(scan, node, (struct task){.cached = cached, .guide = guide, .origin = origin});
}

bool walk_start(struct walk *walk, struct failure *failure) {
    walk->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    walk->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    walk->started = file_clock();
    /* The tree is most likely as large as it was, and growing the arrays would copy them. */
    array_reserve(&walk->found.nodes, walk->cached->nodes.size + walk->cached->nodes.size / 8);
    array_reserve(&walk->found.names, walk->cached->names.size + walk->cached->names.size / 8);
    const struct source *source = &walk->source;
    const struct node *top = listing_count(walk->cached) ? listing_node(walk->cached, 0) : NULL;
    struct scan scan = {.walk = walk, .task.merged = true, .failure = failure};
    bool done = true;
    if (source_is_assembled(source)) {
        done = listing_add(&scan.children, bytes_of(NULL, 0)) || fail_memory(failure);
        struct follower cached = follow(walk->cached, top);
        for (const struct origin *origin = source->origins; done && origin < source->origins + source->count;
             origin++)
            done =
                add_origin(&scan, origin, counterpart(&cached, bytes_of(origin->name, strlen(origin->name))));
        if (done) {
            struct node *made_up = listing_node(&scan.children, 0), *first = made_up + 1;
            made_up->mode = S_IFDIR | 0755;
            made_up->uid = first->uid, made_up->gid = first->gid, made_up->mtime = first->mtime;
            made_up->first_child = 1, made_up->child_count = source->count;
            made_up->flags = NODE_SAVED;
        }
    } else {
        done = add_origin(&scan, source->origins, top);
    }
    done = done && publish(&scan);
    scan_free(&scan);
    return done;
}

void walk_free(struct walk *walk) {
    free_ignore_files(walk);
    free_tasks(&walk->tasks);
    listing_free(&walk->found);
    rules_free(&walk->excludes);
    rules_free(&walk->keep);
    array_free(&walk->own);
    key_set_free(&walk->only);
    key_set_free(&walk->vouched);
    free(walk->source.origins);
}
