/* The stages of a restore that only decide. */
#include <linux/magic.h>
#include <sys/utsname.h>
#include <sys/vfs.h>

#include "target.h"

bool target_start(struct target *target, struct failure *failure) {
    target->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    target->user = geteuid();
    target->group = getegid();
    uint32_t count = table_count(target->wanted);
    if (!listing_from_table(&target->result, target->wanted, failure)) return false;
    if (!array_extend(&target->slots, count * sizeof(struct slot)) ||
        !array_extend(&target->present, table_extent_count(target->wanted)))
        return fail_memory(failure);
    for (uint32_t index = 0; index < count; index++) {
        struct node *node = listing_node(&target->result, index);
        node->mode = table_entry(target->wanted, index)->mode;
        target_slot(target, index)->found = NO_INDEX;
        target_slot(target, index)->leader = index;
        for (uint32_t child = 0; child < node->child_count; child++)
            target_slot(target, node->first_child + child)->parent = index;
    }
    return true;
}

struct reconciler {
    struct target *target;
    const struct table *had;
    uint32_t had_next;
    uint32_t *wanted_parents; /* For each found node, the wanted directory that holds it, or NO_INDEX. */
    struct failure *failure;
};

static const struct entry *had_entry(struct reconciler *reconciler, struct bytes key) {
    const struct table *had = reconciler->had;
    for (; had && reconciler->had_next < table_count(had); reconciler->had_next++) {
        const struct entry *entry = table_entry(had, reconciler->had_next);
        int order = bytes_compare(entry_key(had, entry), key);
        if (order >= 0) return order ? NULL : entry;
    }
    return NULL;
}

static bool plan_removal(struct reconciler *reconciler, struct bytes key, const struct node *found) {
    struct target *target = reconciler->target;
    uint32_t parent = reconciler->wanted_parents[found - listing_node(&target->walk->found, 0)];
    struct removal removal = {target->removal_keys.size, key.length, parent, S_ISDIR(found->mode)};
    return array_append(&target->removal_keys, key.data, key.length) &&
           array_append(&target->removals, &removal, sizeof removal);
}

static const char *obstacle(const struct node *found) {
    if (found->flags & NODE_MOUNT) return "a mount is in its way";
    if (found->flags & NODE_OWN)
        return "the repository, the cache, the state folder or the key file is in its way";
    return "a path that must be kept is in its way";
}

/* An ID map can save two of the host's IDs as one, so the stat cache's word on IDs is not enough. */
static bool ids_are_certain(const struct table *wanted, const struct entry *entry, const struct node *found) {
    struct xattr xattr;
    for (struct bytes blob = entry_xattrs(wanted, entry); xattrs_next(&blob, &xattr);)
        if (!strcmp(xattr.name, XATTR_ACCESS_ACL) || !strcmp(xattr.name, XATTR_DEFAULT_ACL)) return false;
    return found->uid == entry->uid && found->gid == entry->gid;
}

/* Marks the extents that a file has already, given what it holds. Returns whether it is sure to differ. */
static bool match_extents(struct target *target, const struct entry *entry, const struct table *had,
                          const struct entry *old) {
    bool differs = entry->size != old->size;
    for (uint32_t at = 0, old_at = 0; at < entry->extent_count && old_at < old->extent_count;) {
        const struct extent *a = table_extent(target->wanted, entry->first_extent + at);
        const struct extent *b = table_extent(had, old->first_extent + old_at);
        if (a->offset == b->offset && a->length == b->length) {
            if (!memcmp(a->id, b->id, CHUNK_ID_SIZE))
                target->present.data[entry->first_extent + at] = a->skip == b->skip;
            else if (a->length == a->chunk_length && b->length == b->chunk_length)
                differs = true;
        }
        at += a->offset <= b->offset;
        old_at += b->offset <= a->offset;
        array_shed_sometimes(at + old_at);
    }
    return differs;
}

/* Reading a file that is vouched for may mean fetching it, so its entry answers wherever it can. */
static void take_on_trust(struct target *target, uint32_t index, const struct table *had,
                          const struct entry *old) {
    struct slot *slot = target_slot(target, index);
    slot->vouched = true;
    slot->has_writer = true; /* Nothing has ruled one out, so the next stat cache must not know this file. */
    if (old && S_ISREG(old->mode) && !slot->same_data &&
        match_extents(target, table_entry(target->wanted, index), had, old)) {
        slot->other_data = true;
        slot->data_differs = true;
        slot->data_in_holes = true;
    }
}

static void choose_action(struct reconciler *reconciler, struct bytes key, uint32_t index,
                          const struct node *found) {
    struct target *target = reconciler->target;
    struct slot *slot = target_slot(target, index);
    const struct entry *entry = table_entry(target->wanted, index);
    if ((entry->mode & S_IFMT) != (found->mode & S_IFMT)) {
        target->onto_device = target->single_file && S_ISBLK(found->mode);
        if (target->onto_device) slot->action = ACTION_UPDATE;
        return;
    }
    const struct table *had = reconciler->had;
    const struct entry *old = found->flags & NODE_DATA_KNOWN ? had_entry(reconciler, key) : NULL;
    if (old && found->flags & NODE_VOUCHED && S_ISREG(old->mode) && old->size != found->size) old = NULL;
    slot->same_data = S_ISDIR(entry->mode) || (old && entries_same_data(had, old, target->wanted, entry));
    bool same = slot->same_data && old && found->flags & NODE_METADATA_KNOWN &&
                entries_same_metadata(had, old, target->wanted, entry) &&
                old->link_group == entry->link_group && ids_are_certain(target->wanted, entry, found);
    slot->action = same ? ACTION_KEEP : ACTION_UPDATE;
    if (found->flags & NODE_VOUCHED) take_on_trust(target, index, had, old);
}

/* One that its owner must unlock to write in is not spared, so that the restore locks it again. */
static bool is_spared_holder(const struct target *target, const struct node *wanted,
                             const struct node *found) {
    bool locked = target->user && found->uid == target->user && (found->mode & 0700) != 0700;
    return target->spares_holders && wanted->flags & NODE_PARTIAL && S_ISDIR(wanted->mode) && !locked;
}

static bool reconcile_path(void *context, struct bytes key, struct node *wanted, struct node *found) {
    struct reconciler *reconciler = context;
    struct target *target = reconciler->target;
    if (!found || !found->mode) return true;
    bool protected = found->flags & (NODE_PROTECTED | NODE_HOLDS_PROTECTED);
    uint32_t index = wanted ? wanted - listing_node(&target->result, 0) : NO_INDEX;
    bool compatible = wanted && S_ISDIR(wanted->mode) == S_ISDIR(found->mode);
    for (uint32_t child = 0; child < found->child_count; child++)
        reconciler->wanted_parents[found->first_child + child] = compatible ? index : NO_INDEX;
    if (!wanted) return protected || plan_removal(reconciler, key, found);

    struct slot *slot = target_slot(target, index);
    bool foreign = found->flags & (NODE_MOUNT | NODE_OWN);
    if ((foreign && compatible && S_ISDIR(wanted->mode) && !wanted->child_count) ||
        (target->single_file && !index) ||
        (compatible && !foreign && is_spared_holder(target, wanted, found))) {
        slot->action = ACTION_SKIP;
        return true;
    }
    if (foreign || (protected && !compatible))
        return fail_at_key(reconciler->failure, FAILURE_REFUSED, obstacle(found), key);
    if (!compatible) return plan_removal(reconciler, key, found);
    slot->found = found - listing_node(&target->walk->found, 0);
    choose_action(reconciler, key, index, found);
    return true;
}

static void mark_holders_of_protected(const struct listing *found) {
    for (uint32_t index = listing_count(found); index-- > 0;) {
        struct node *node = listing_node(found, index);
        for (uint32_t child = 0; child < node->child_count; child++)
            if (listing_node(found, node->first_child + child)->flags &
                (NODE_PROTECTED | NODE_HOLDS_PROTECTED))
                node->flags |= NODE_HOLDS_PROTECTED;
    }
}

static const struct node *found_node(const struct target *target, uint32_t index) {
    uint32_t found = target_slot(target, index)->found;
    return found == NO_INDEX ? NULL : listing_node(&target->walk->found, found);
}

static bool same_inode(const struct node *a, const struct node *b) {
    return a && b && a->inode == b->inode && a->device == b->device;
}

static int compare_members(const void *x, const void *y, void *wanted) {
    uint32_t i = *(const uint32_t *)x, j = *(const uint32_t *)y;
    uint64_t a = table_entry(wanted, i)->link_group, b = table_entry(wanted, j)->link_group;
    return a != b ? (a > b) - (a < b) : (i > j) - (i < j);
}

/* Entries are linked only if they are equal as well, so a wrong group can never give wrong bytes. */
static bool group_links(struct target *target) {
    const struct table *wanted = target->wanted;
    struct array members = {0};
    for (uint32_t index = 0; index < table_count(wanted); index++)
        if (table_entry(wanted, index)->link_count) array_append(&members, &index, sizeof index);
    uint32_t *order = ARRAY_ITEMS(members, uint32_t), count = ARRAY_COUNT(members, uint32_t);
    if (count) qsort_r(order, count, sizeof *order, compare_members, (void *)wanted);
    for (uint32_t place = 1, first = 0; place < count; place++) {
        const struct entry *a = table_entry(wanted, order[first]), *b = table_entry(wanted, order[place]);
        if (a->link_group != b->link_group || !entries_same_metadata(wanted, a, wanted, b) ||
            !entries_same_data(wanted, a, wanted, b)) {
            first = place;
            continue;
        }
        target_slot(target, order[place])->leader = order[first];
        target_slot(target, order[place])->action = ACTION_LINK;
    }
    bool done = !members.failed;
    array_free(&members);
    return done;
}

/* An inode may be changed in place only if every one of its links is a path that is meant to share it. */
static void spare_foreign_links(struct target *target) {
    uint32_t count = table_count(target->wanted);
    for (uint32_t index = 0; index < count; index++) {
        uint32_t leader = target_slot(target, index)->leader;
        target_slot(target, leader)->links +=
            same_inode(found_node(target, index), found_node(target, leader));
    }
    for (uint32_t index = 0; index < count; index++) {
        struct slot *slot = target_slot(target, index);
        const struct node *found = found_node(target, index);
        if (slot->action != ACTION_UPDATE || S_ISDIR(found->mode) || target->onto_device) continue;
        if (found->links != slot->links) slot->action = ACTION_CREATE;
        target->files_to_compare += slot->action == ACTION_UPDATE && needs_reading(slot);
    }
}

/* Before Linux 6.16, ext4 caches a file in single pages. Later it has large folios, which reading a hole
 * would not make. */
static bool is_paged_ext4(int fd) {
    struct statfs file_system;
    struct utsname kernel;
    return !fstatfs(fd, &file_system) && file_system.f_type == EXT4_SUPER_MAGIC && !uname(&kernel) &&
           strverscmp(kernel.release, "6.16") < 0;
}

bool target_reconcile(struct target *target, struct walk *walk, const struct table *had,
                      struct failure *failure) {
    target->walk = walk;
    target->origin = walk->source.origins;
    target->on_paged_ext4 = is_paged_ext4(target->origin->fd);
    mark_holders_of_protected(&walk->found);
    struct reconciler reconciler = {target, had, 0, calloc(listing_count(&walk->found), sizeof(uint32_t)),
                                    failure};
    bool done = reconciler.wanted_parents &&
                listings_visit(&target->result, &walk->found, reconcile_path, &reconciler, failure) &&
                group_links(target);
    free(reconciler.wanted_parents);
    if (!done) return fail_memory(failure);
    spare_foreign_links(target);
    target->read_after = target->files_to_compare ? file_clock_pass(walk->newest_ctime) : file_clock();
    source_expect_reads(&walk->source, target->files_to_compare);
    return true;
}

/* A file that shares nothing with the snapshot is replaced, which spares programs that have it mapped.
 * An image keeps its inode, since a VM or a loop device may hold it. */
static bool worth_updating(const struct target *target, const struct entry *entry) {
    if (!S_ISREG(entry->mode)) return false;
    return entry->flags & ENTRY_ALIGNED || target->onto_device ||
           memchr(target->present.data + entry->first_extent, true, entry->extent_count);
}

static void keep(struct target *target, uint32_t index, uint32_t known) {
    struct node *node = listing_node(&target->result, index), own = *node;
    *node = *found_node(target, index);
    node->name = own.name, node->first_child = own.first_child, node->child_count = own.child_count;
    bool listed = node->flags & NODE_LISTED && found_node(target, index)->child_count == own.child_count;
    node->flags = known | (listed ? NODE_LISTED : 0);
    target_slot(target, index)->action = ACTION_KEEP;
}

static void settle_compared(struct target *target, uint32_t index) {
    struct slot *slot = target_slot(target, index);
    const struct entry *entry = table_entry(target->wanted, index);
    if (slot->same_data) memset(target->present.data + entry->first_extent, true, entry->extent_count);
    if (S_ISDIR(entry->mode)) {
        if (slot->unusable) slot->metadata_differs = true;
    } else if (slot->unusable || (slot->data_differs && !worth_updating(target, entry))) {
        slot->action = ACTION_CREATE;
        return;
    }
    if (slot->data_differs || slot->metadata_differs || slot->data_in_holes) return;
    bool trusted = !slot->has_writer && ctime_is_before(found_node(target, index)->ctime, target->read_after);
    keep(target, index, trusted ? NODE_KNOWN : 0);
}

void target_settle(struct target *target) {
    for (uint32_t index = 0; index < table_count(target->wanted); index++) {
        struct slot *slot = target_slot(target, index);
        if (slot->action == ACTION_KEEP) {
            keep(target, index, NODE_KNOWN);
        } else if (slot->action == ACTION_UPDATE) {
            settle_compared(target, index);
        } else if (slot->action == ACTION_LINK && target_slot(target, slot->leader)->action == ACTION_KEEP &&
                   same_inode(found_node(target, index), found_node(target, slot->leader))) {
            keep(target, index, listing_node(&target->result, slot->leader)->flags & NODE_KNOWN);
        }
    }
    target->next = 0;
}

void target_free(struct target *target) {
    listing_free(&target->result);
    array_free(&target->slots);
    array_free(&target->present);
    array_free(&target->donors);
    array_free(&target->removals);
    array_free(&target->removal_keys);
    array_free(&target->by_frame);
    array_free(&target->frame_starts);
    array_free(&target->frame_order);
}
