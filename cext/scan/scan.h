/* The walk's state in one directory. It is private to the files that carry out the walk. */
#ifndef VHS_SCAN_H
#define VHS_SCAN_H

#include "marks.h"
#include "walk.h"

/* A directory to list. */
struct task {
    uint32_t index, device;
    const struct node *cached, *guide; /* Its counterparts, or NULL. */
    const struct origin *origin;
    const struct rules *rules;
    bool names_known, kept;
    bool unsaved, merged, replaced; /* In a layer. The last two are its parent's until its marks are read. */
    int64_t ctime;
    uint8_t *path; /* Owned. From the top, with a slash after each name. */
    size_t path_length;
};

/* One thread's work on one directory. Nothing is shared until `publish`. */
struct scan {
    struct walk *walk;
    struct task task;
    int fd;
    struct listing children;
    struct array path, subdirectories; /* The latter's indices count from the first child. */
    struct array key;
    bool gone, incomplete;
    bool narrowed; /* `children` are only those in the walk's `only`. */
    struct marks marks;
    struct array xattrs;
    uint64_t xattrs_digest;
    int64_t newest_ctime;
    struct failure *failure;
};

static inline bool fail_here(struct scan *scan, int code, const char *what) {
    size_t length = scan->path.size;
    return fail_at(scan->failure, code, what, scan->path.data,
                   length - (length && scan->path.data[length - 1] == '/'));
}

static inline bool enter_name(struct scan *scan, struct bytes name) {
    scan->path.size = scan->task.path_length;
    if (!array_append(&scan->path, name.data, name.length)) return fail_memory(scan->failure);
    return scan->path.size + 1 <= MAX_KEY || fail_here(scan, ENAMETOOLONG, "list");
}

static inline int compare_name(const void *name, const void *node, const struct listing *listing) {
    return bytes_compare(*(const struct bytes *)name, node_name(listing, node));
}

#endif
