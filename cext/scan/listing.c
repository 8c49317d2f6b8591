#include "listing.h"

#include <fcntl.h>

int stat_at(int directory, const char *name, struct statx *status) {
    int flags = AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | (*name ? 0 : AT_EMPTY_PATH);
    return statx(directory, name, flags, STATX_BASIC_STATS & ~(STATX_ATIME | STATX_BLOCKS), status);
}

static uint64_t nanoseconds(struct statx_timestamp time) {
    return (uint64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

void node_set_stat(struct node *node, const struct statx *status) {
    node->inode = status->stx_ino;
    node->size = status->stx_size;
    node->mtime = nanoseconds(status->stx_mtime);
    node->ctime = (int64_t)nanoseconds(status->stx_ctime);
    node->device = status->stx_dev_major << 20 | status->stx_dev_minor;
    node->mode = status->stx_mode;
    node->uid = status->stx_uid;
    node->gid = status->stx_gid;
    node->links = status->stx_nlink;
}

bool nodes_same_stat(const struct node *a, const struct node *b) {
    return a->ctime == b->ctime && a->inode == b->inode && a->size == b->size && a->mtime == b->mtime &&
           a->device == b->device && a->mode == b->mode && a->uid == b->uid && a->gid == b->gid;
}

struct node *listing_add(struct listing *listing, struct bytes name) {
    size_t at = listing->names.size;
    array_append(&listing->names, name.data, name.length);
    if (at >= UINT32_MAX || !array_append(&listing->names, "", 1)) return NULL;
    struct node *node = array_extend(&listing->nodes, sizeof *node);
    if (!node) return NULL;
    node->name = at;
    node->name_length = name.length;
    return node;
}

static bool children_are_sorted(const struct listing *listing) {
    for (uint32_t index = 0; index < listing_count(listing); index++) {
        const struct node *directory = listing_node(listing, index);
        for (uint32_t place = 1; place < directory->child_count; place++) {
            const struct node *child = listing_node(listing, directory->first_child + place);
            if (bytes_compare(node_name(listing, child - 1), node_name(listing, child)) >= 0) return false;
        }
    }
    return true;
}

bool listing_is_valid(const struct listing *listing) {
    uint32_t count = listing_count(listing);
    uint64_t children = 0;
    for (uint32_t index = 0; index < count; index++) {
        const struct node *node = listing_node(listing, index);
        if (node->name_length > MAX_NAME || (uint64_t)node->name + node->name_length >= listing->names.size)
            return false;
        if (node->child_count &&
            (node->first_child <= index || (uint64_t)node->first_child + node->child_count > count))
            return false;
        children += node->child_count;
        if (index && !name_is_valid(node_name(listing, node))) return false;
    }
    return count && children < count && listing->nodes.size % sizeof(struct node) == 0 &&
           children_are_sorted(listing);
}

/* The index of the directory entry whose children have `folder`, or NO_INDEX. */
static uint32_t find_directory(const struct table *table, struct bytes folder, struct array *scratch) {
    if (!folder.length) return 0;
    const uint8_t *end = memrchr(folder.data, 0, folder.length - 1);
    size_t outer = end ? (size_t)(end - folder.data) + 1 : 0;
    scratch->size = 0;
    array_append(scratch, folder.data, outer);
    array_append(scratch, "", 1);
    if (!array_append(scratch, folder.data + outer, folder.length - outer - 1)) return NO_INDEX;
    uint32_t index = table_find(table, bytes_of(scratch->data, scratch->size));
    return index != NO_INDEX && S_ISDIR(table_entry(table, index)->mode) ? index : NO_INDEX;
}

bool listing_from_table(struct listing *listing, const struct table *table, struct failure *failure) {
    uint32_t count = table_count(table), parent = NO_INDEX;
    if (!count || table_entry(table, 0)->key_length || !S_ISDIR(table_entry(table, 0)->mode))
        return fail(failure, FAILURE_MALFORMED, "there is no top directory");
    if (!array_reserve(&listing->nodes, count * sizeof(struct node)) ||
        !listing_add(listing, bytes_of(NULL, 0)))
        return fail_memory(failure);
    struct array scratch = {0};
    struct bytes folder = bytes_of(NULL, 0);
    for (uint32_t index = 1; index < count && !failure->code; index++) {
        const struct entry *entry = table_entry(table, index);
        struct bytes key = entry_key(table, entry);
        if (parent == NO_INDEX || !bytes_equal(key_folder(key), folder)) {
            folder = key_folder(key);
            parent = find_directory(table, folder, &scratch);
            if (parent != NO_INDEX) listing_node(listing, parent)->first_child = index;
        }
        if (scratch.failed || !listing_add(listing, key_name(key)))
            fail_memory(failure);
        else if (parent == NO_INDEX || entry->flags & ENTRY_PARTIAL)
            fail_at_key(failure, FAILURE_MALFORMED, "an entry does not lie in a directory", key);
        else
            listing_node(listing, parent)->child_count++;
    }
    array_free(&scratch);
    return !failure->code;
}

/* A directory that is yet to be visited. The stack stands in for recursion, since trees can be deep. */
struct pending {
    struct node *a, *b;
    size_t outer_length; /* Of the folder that holds it. */
    struct bytes name;
};

struct visit {
    const struct listing *a, *b;
    visitor *call;
    void *context;
    struct array stack, key;
};

static bool visit_children(struct visit *visit, const struct pending *directory) {
    struct node *a = NULL, *a_end = NULL, *b = NULL, *b_end = NULL;
    if (directory->a)
        a = listing_node(visit->a, directory->a->first_child), a_end = a + directory->a->child_count;
    if (directory->b)
        b = listing_node(visit->b, directory->b->first_child), b_end = b + directory->b->child_count;
    size_t folder = visit->key.size;
    if (!array_reserve(&visit->key, MAX_NAME + 1)) return false;
    visit->key.data[folder] = 0;
    while (a != a_end || b != b_end) {
        int order = a == a_end   ? 1
                    : b == b_end ? -1
                                 : bytes_compare(node_name(visit->a, a), node_name(visit->b, b));
        struct pending child = {.outer_length = folder};
        if (order <= 0) child.a = a++, child.name = node_name(visit->a, child.a);
        if (order >= 0) child.b = b++, child.name = node_name(visit->b, child.b);
        memcpy(visit->key.data + folder + 1, child.name.data, child.name.length);
        if (!visit->call(visit->context, bytes_of(visit->key.data, folder + 1 + child.name.length), child.a,
                         child.b))
            return false;
        if ((child.a && child.a->child_count) || (child.b && child.b->child_count))
            if (!array_append(&visit->stack, &child, sizeof child)) return false;
    }
    return true;
}

static void reverse(struct pending *first, struct pending *end) {
    for (; end - first > 1; first++, end--) {
        struct pending kept = *first;
        *first = end[-1];
        end[-1] = kept;
    }
}

bool listings_visit(const struct listing *a, const struct listing *b, visitor *call, void *context,
                    struct failure *failure) {
    struct visit visit = {a, b, call, context, {0}, {0}};
    struct pending directory = {.a = listing_node(a, 0), .b = listing_count(b) ? listing_node(b, 0) : NULL};
    bool going = array_reserve(&visit.stack, 0) && call(context, bytes_of(NULL, 0), directory.a, directory.b);
    while (going) {
        size_t waiting = ARRAY_COUNT(visit.stack, struct pending);
        going = visit_children(&visit, &directory);
        if (!going || !visit.stack.size) break;
        struct pending *stack = ARRAY_ITEMS(visit.stack, struct pending);
        size_t count = ARRAY_COUNT(visit.stack, struct pending);
        reverse(stack + waiting, stack + count);
        directory = stack[count - 1];
        visit.stack.size -= sizeof directory;
        visit.key.size = directory.outer_length;
        array_append(&visit.key, directory.name.data, directory.name.length);
        going = array_append(&visit.key, "", 1);
    }
    array_free(&visit.stack);
    array_free(&visit.key);
    return going || fail_memory(failure); /* A visitor's own failure came first, and is kept. */
}

void listing_free(struct listing *listing) {
    array_free(&listing->nodes);
    array_free(&listing->names);
}
