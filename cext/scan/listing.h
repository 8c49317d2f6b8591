/* A directory tree as `stat` sees it. The walk makes one, and the stat cache is one written out.
 *
 * Node 0 is the top directory. A directory's children are adjacent, sorted by name, and come after it.
 */
#ifndef VHS_LISTING_H
#define VHS_LISTING_H

#include <sys/stat.h>

#include "../manifest/table.h"

enum {
    /* What the stat cache knows of a node for as long as its stat stays the same: */
    NODE_SAVED = 1 << 0,          /* The manifest has an entry at this path. */
    NODE_DATA_KNOWN = 1 << 1,     /* That entry has this node's type and bytes. */
    NODE_METADATA_KNOWN = 1 << 2, /* And its metadata. */
    NODE_LISTED = 1 << 3,         /* This directory holds no names but its children here. */
    /* What the walk found: */
    NODE_EXCLUDED = 1 << 4,
    NODE_KEPT = 1 << 5, /* Named by a pattern of paths to keep, or inside one that is. */
    NODE_MOUNT = 1 << 6,
    NODE_OWN = 1 << 7, /* The repository, the cache, the state folder or the key file. */
    NODE_SOCKET = 1 << 8,
    NODE_DISTURBED = 1 << 9, /* Changed or vanished while vhs was at work. */
    NODE_IMAGE = 1 << 10,
    NODE_HOLDS_PROTECTED = 1 << 11,
    NODE_PARTIAL = 1 << 12, /* In a guide: only the children listed here are of interest. */
    /* Only in an overlay's upper layer: */
    NODE_WHITEOUT = 1 << 13,
    NODE_IN_UNSAVED = 1 << 14,   /* Somewhere below a directory that is left out. */
    NODE_MERGED = 1 << 15,       /* Lower entries may show in this directory. */
    NODE_OVER_NOTHING = 1 << 16, /* Its own directory is not merged. */
    NODE_RENAMED = 1 << 17,      /* This directory has a redirect. */
    NODE_REPLACED = 1 << 18,     /* This directory, or one above it, is not marked as it was in the cache. */
    /* Only with a walk's `vouched`: */
    NODE_VOUCHED = 1 << 24, /* Its data is known on the caller's word, and not by its stat. */

    NODE_KNOWN = NODE_DATA_KNOWN | NODE_METADATA_KNOWN,
    NODE_PROTECTED = NODE_EXCLUDED | NODE_KEPT | NODE_MOUNT | NODE_OWN,
};

struct node {
    uint64_t inode, size;
    uint64_t mtime; /* Nanoseconds, wrapped. Only compared. */
    int64_t ctime;
    union {
        uint64_t link_group;
        uint64_t marks; /* Of a directory in an upper layer: their `placing` (marks.h). */
    };
    uint32_t device, mode, uid, gid, links;
    uint32_t name, first_child, child_count;
    uint32_t flags, name_length;
};

struct listing {
    struct array nodes, names;
};

static inline uint32_t listing_count(const struct listing *listing) {
    return ARRAY_COUNT(listing->nodes, struct node);
}
static inline struct node *listing_node(const struct listing *listing, size_t index) {
    return ARRAY_ITEMS(listing->nodes, struct node) + index;
}
static inline struct bytes node_name(const struct listing *listing, const struct node *node) {
    return bytes_of(listing->names.data + node->name, node->name_length);
}

/* `stat` of `name` in `directory` without following it, or of `directory` itself if `name` is empty. */
int stat_at(int directory, const char *name, struct statx *status);
void node_set_stat(struct node *node, const struct statx *status);
bool nodes_same_stat(const struct node *a, const struct node *b);

/* Appends a node. Its name is stored with a NUL after it. Returns NULL when out of memory. */
struct node *listing_add(struct listing *listing, struct bytes name);
/* Whether a listing read from the cache is safe to use. */
bool listing_is_valid(const struct listing *listing);
/* Makes node i stand for entry i, and checks that every entry lies in a directory of the table. */
bool listing_from_table(struct listing *listing, const struct table *table, struct failure *failure);

/* Called with the nodes that two listings have at a key; one of them may be NULL. */
typedef bool visitor(void *context, struct bytes key, struct node *a, struct node *b);
/* Visits every key of either listing, in order, until `visit` returns false. `b` may be empty. */
bool listings_visit(const struct listing *a, const struct listing *b, visitor *visit, void *context,
                    struct failure *failure);

void listing_free(struct listing *listing);

#endif
