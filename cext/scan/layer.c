#include "layer.h"

#include "changes.h"
#include "marks.h"

enum { REASONS_NOT_TO_SAVE = NODE_WHITEOUT | NODE_EXCLUDED | NODE_OWN | NODE_SOCKET | NODE_MOUNT };

static bool needs_reading(const struct node *node) {
    return node->flags & NODE_SAVED && (node->flags & NODE_KNOWN) != NODE_KNOWN;
}

static bool is_left_out_as_before(const struct node *node, const struct node *cached) {
    return cached && node->flags & REASONS_NOT_TO_SAVE && (node->mode & S_IFMT) == (cached->mode & S_IFMT) &&
           !((node->flags ^ cached->flags) & (REASONS_NOT_TO_SAVE | NODE_SAVED));
}

static enum layer_change change_of_directory(const struct node *node) {
    if (node->marks == MARKS_UNKNOWN) return LAYER_MOVED;
    if (!(node->flags & NODE_REPLACED)) return LAYER_TOUCHED;
    return node->flags & NODE_MERGED ? LAYER_MOVED : LAYER_REPLACED;
}

struct changes {
    layer_visitor *visit;
    void *context;
};

static bool visit_change(void *context, struct bytes key, struct node *node, struct node *cached) {
    struct changes *changes = context;
    const struct node *either = node ? node : cached;
    enum layer_change change = LAYER_REPLACED;
    if (either->flags & NODE_IN_UNSAVED) return true;
    if (!node || !node->mode) {
        if (!(either->flags & NODE_OVER_NOTHING)) change = LAYER_UNCOVERED;
    } else if (node->flags & NODE_SAVED ? !needs_reading(node) : is_left_out_as_before(node, cached)) {
        return true;
    } else if (node->flags & NODE_SAVED && S_ISDIR(node->mode)) {
        change = change_of_directory(node);
    }
    return changes->visit(changes->context, key, change);
}

bool layer_visit_changes(struct walk *walk, layer_visitor *visit, void *context, struct failure *failure) {
    struct changes changes = {visit, context};
    return changes_group_links(&walk->found, failure) &&
           listings_visit(&walk->found, walk->cached, visit_change, &changes, failure);
}

void layer_read_marks_again(struct walk *walk, bool everything) {
    const struct listing *found = &walk->found;
    for (uint32_t index = listing_count(found); index-- > 0;) { /* Children come after their directory. */
        struct node *node = listing_node(found, index);
        bool again = everything;
        for (uint32_t child = 0; !again && child < node->child_count; child++)
            again = needs_reading(listing_node(found, node->first_child + child));
        if (again) node->flags &= ~NODE_METADATA_KNOWN;
    }
}

static bool add_to_summary(void *context, struct bytes key, struct node *node, struct node *unused) {
    (void)unused;
    struct layer_summary *summary = context;
    uint64_t hash = bytes_hash(key);
    /* Whiteouts share an inode, whose ctime moves with each new one. */
    if (!(node->flags & NODE_WHITEOUT)) {
        /* Overlayfs sets xattrs on a directory that is merely listed or mounted, which moves its ctime. */
        bool is_directory = S_ISDIR(node->mode);
        uint64_t fields[] = {node->inode,
                             node->mode,
                             (uint64_t)node->uid << 32 | node->gid,
                             node->mtime,
                             is_directory ? 0 : node->size,
                             is_directory ? 0 : node->ctime};
        for (size_t index = 0; index < sizeof fields / sizeof *fields; index++)
            hash = mix(hash ^ fields[index]);
        int64_t mtime = (int64_t)node->mtime;
        if (node->ctime > summary->newest_ctime) summary->newest_ctime = node->ctime;
        if (mtime <= node->ctime && mtime > summary->last_write) summary->last_write = mtime;
    }
    summary->digest += hash;
    return true;
}

bool layer_summarise(const struct walk *walk, struct layer_summary *summary, struct failure *failure) {
    *summary = (struct layer_summary){.digest = walk->xattrs_digest};
    if (!listings_visit(&walk->found, &(struct listing){0}, add_to_summary, summary, failure)) return false;
    if (walk->too_deep) summary->digest = 0;
    return true;
}

bool layer_may_be_dirty(const struct node *node, int64_t since) {
    if (!S_ISREG(node->mode)) return false;
    return node->flags & NODE_SAVED ? !(node->flags & NODE_DATA_KNOWN) : node->ctime >= since;
}
