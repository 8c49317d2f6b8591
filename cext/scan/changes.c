#include "changes.h"

#include <stdlib.h>

struct member {
    struct node *node;
    uint64_t key_hash;
    size_t order;
};

static bool is_linked(const struct node *node) {
    return node->links > 1 && !S_ISDIR(node->mode) && (node->flags & (NODE_SAVED | NODE_IMAGE)) == NODE_SAVED;
}

static bool note_member(void *members, struct bytes key, struct node *node, struct node *unused) {
    (void)unused;
    if (!is_linked(node)) return true;
    struct member member = {node, bytes_hash(key), ((struct array *)members)->size};
    return array_append(members, &member, sizeof member);
}

static int compare_inodes(const struct node *a, const struct node *b) {
    if (a->inode != b->inode) return a->inode < b->inode ? -1 : 1;
    return (a->device > b->device) - (a->device < b->device);
}

static int compare_members(const void *x, const void *y) {
    const struct member *a = x, *b = y;
    int order = compare_inodes(a->node, b->node);
    return order ? order : (a->order > b->order) - (a->order < b->order);
}

/* Leaves in `links` the number of links that the snapshot holds. */
static void name_groups(struct member *members, size_t count) {
    qsort(members, count, sizeof *members, compare_members);
    for (size_t first = 0, end; first < count; first = end) {
        for (end = first + 1; end < count && !compare_inodes(members[first].node, members[end].node);) end++;
        uint64_t group = link_group_of(members[first].key_hash, end - first);
        bool known = true;
        for (size_t index = first; index < end; index++)
            known &=
                members[index].node->link_group == group && members[index].node->flags & NODE_METADATA_KNOWN;
        for (size_t index = first; index < end; index++) {
            struct node *node = members[index].node;
            if (!known) node->flags &= ~NODE_METADATA_KNOWN;
            node->link_group = group;
            node->links = end - first;
        }
    }
}

bool changes_group_links(const struct listing *found, struct failure *failure) {
    bool any = false;
    for (uint32_t index = 0; index < listing_count(found) && !any; index++)
        any = is_linked(listing_node(found, index));
    if (!any) return true;
    struct array members = {0};
    bool done = listings_visit(found, &(struct listing){0}, note_member, &members, failure);
    if (done) name_groups(ARRAY_ITEMS(members, struct member), ARRAY_COUNT(members, struct member));
    array_free(&members);
    return done;
}

struct collector {
    const struct listing *found;
    struct table *edits;
    struct array *nodes;
};

static bool note_change(void *context, struct bytes key, struct node *node, struct node *cached) {
    struct collector *collector = context;
    bool present = node && node->flags & NODE_SAVED;
    if (present ? (node->flags & NODE_KNOWN) == NODE_KNOWN : !cached || !(cached->flags & NODE_SAVED))
        return true;
    uint32_t index = present ? node - listing_node(collector->found, 0) : NO_INDEX;
    struct entry *edit = table_add_entry(collector->edits, key);
    if (!edit || !array_append(collector->nodes, &index, sizeof index)) return false;
    if (!present) {
        edit->flags = ENTRY_DELETE;
        return true;
    }
    if (S_ISDIR(node->mode)) return true;
    if (S_ISREG(node->mode) && node->flags & NODE_DATA_KNOWN) edit->flags = ENTRY_SAME_DATA;
    if (!is_linked(node)) node->link_group = 0;
    edit->link_group = node->link_group;
    edit->link_count = node->link_group ? node->links : 0;
    return true;
}

bool changes_collect(struct walk *walk, struct table *edits, struct array *nodes, struct failure *failure) {
    struct collector collector = {&walk->found, edits, nodes};
    return changes_group_links(&walk->found, failure) &&
           listings_visit(&walk->found, walk->cached, note_change, &collector, failure);
}
