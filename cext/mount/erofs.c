/* An image has its superblock and the top directory's inode, the gap, the other inodes in key order, and last
 * the blocks of whatever is too long to follow its inode. Inodes have the extended form, for their times. */
#include "erofs.h"

#include <dirent.h>
#include <stdlib.h>

#include "../scan/listing.h"
#include "erofs_xattrs.h"
#include "object_name.h"

enum {
    BLOCK_BITS = 12,
    BLOCK = 1 << BLOCK_BITS,
    SLOT = 32, /* An inode's number is its place in these. */
    SUPERBLOCK_AT = 1024,
    SUPERBLOCK = 128,
    INODE = 64,
    DIRENT = 12,
    LONGEST_TAIL = BLOCK / 2, /* A longer one would waste as much before it as it saves. */
    FIRST_SLOTS = 1 << 26,    /* The places that the first inode after the gap may have. */
    MOST_CHUNK_BITS = BLOCK_BITS + 31,
    LAYOUT_BLOCKS = 0,
    LAYOUT_BLOCKS_AND_TAIL = 2,
    LAYOUT_CHUNKS = 4,
    HAS_MTIMES = 2,
    HAS_CHUNKS = 4,
};

static const uint32_t MAGIC = 0xE0F5E1E2;

/* Where one entry goes. A hard link's later names have only `owner` and `parent`. */
struct place {
    uint64_t at;
    uint32_t owner, parent, links;
    uint32_t xattrs, size, tail; /* In bytes. `size` is that of a directory or a symlink. */
    uint32_t first_block;        /* Counted from the first after the inodes. */
};

struct writer {
    const struct table *table;
    struct erofs *image;
    struct listing tree;
    struct array objects, places, content;
    uint64_t blocks_at, block_count;
    struct failure *failure;
};

static struct place *place_of(const struct writer *writer, size_t index) {
    return ARRAY_ITEMS(writer->places, struct place) + index;
}

static uint64_t number_of(const struct writer *writer, size_t index) {
    return place_of(writer, place_of(writer, index)->owner)->at / SLOT;
}

static uint32_t mode_of(const struct entry *entry) {
    return entry->flags & ENTRY_DELETE ? S_IFCHR : entry->mode;
}

static const uint8_t *object_of(const struct writer *writer, size_t index) {
    bool has_one = entry_has_object(table_entry(writer->table, index));
    return has_one ? writer->objects.data + index * OBJECT_NAME_SIZE : NULL;
}

static uint64_t round_up(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit * unit; }

static uint32_t device_of(const struct entry *entry) {
    uint32_t major = entry->size >> 32, minor = entry->size;
    return (minor & 0xff) | major << 8 | minor >> 8 << 20;
}

bool passes_for_whiteout(const struct entry *entry) { return S_ISCHR(entry->mode) && !device_of(entry); }

/* Orders hard links so that the names of one inode are adjacent. A group alone does not make them that. */
static int compare_inodes(const struct writer *writer, uint32_t a, uint32_t b) {
    const struct table *table = writer->table;
    const struct entry *x = table_entry(table, a), *y = table_entry(table, b);
    const uint64_t p[] = {x->link_group, x->link_count, x->mode,     x->uid,
                          x->gid,        x->mtime,      x->mtime_ns, x->size};
    const uint64_t q[] = {y->link_group, y->link_count, y->mode,     y->uid,
                          y->gid,        y->mtime,      y->mtime_ns, y->size};
    for (size_t field = 0; field < sizeof p / sizeof *p; field++)
        if (p[field] != q[field]) return p[field] < q[field] ? -1 : 1;
    const uint8_t *names = writer->objects.data;
    int order =
        memcmp(names + (size_t)a * OBJECT_NAME_SIZE, names + (size_t)b * OBJECT_NAME_SIZE, OBJECT_NAME_SIZE);
    if (!order) order = bytes_compare(entry_target(table, x), entry_target(table, y));
    return order ? order : bytes_compare(entry_xattrs(table, x), entry_xattrs(table, y));
}

static int compare_links(const void *x, const void *y, void *writer) {
    uint32_t a = *(const uint32_t *)x, b = *(const uint32_t *)y;
    int order = compare_inodes(writer, a, b);
    return order ? order : (a > b) - (a < b);
}

static bool find_owners(struct writer *writer) {
    struct array linked = {0};
    for (uint32_t index = 0; index < table_count(writer->table); index++) {
        const struct node *node = listing_node(&writer->tree, index);
        for (uint32_t child = 0; child < node->child_count; child++)
            place_of(writer, node->first_child + child)->parent = index;
        place_of(writer, index)->owner = index;
        place_of(writer, index)->links = 1;
        if (table_entry(writer->table, index)->link_count) array_append(&linked, &index, sizeof index);
    }
    uint32_t *links = ARRAY_ITEMS(linked, uint32_t);
    size_t count = ARRAY_COUNT(linked, uint32_t);
    if (count) qsort_r(links, count, sizeof *links, compare_links, writer);
    for (size_t at = 1; at < count; at++) {
        if (compare_inodes(writer, links[at - 1], links[at])) continue;
        uint32_t owner = place_of(writer, links[at])->owner = place_of(writer, links[at - 1])->owner;
        place_of(writer, owner)->links++;
    }
    bool done = !linked.failed || fail_memory(writer->failure);
    array_free(&linked);
    return done;
}

/* Steps through a directory's names in byte order, with the two dots in their places among them. */
struct names {
    const struct writer *writer;
    uint32_t directory, next, dots;
};

static bool next_name(struct names *names, struct bytes *name, uint32_t *index) {
    const struct listing *tree = &names->writer->tree;
    const struct node *directory = listing_node(tree, names->directory);
    bool has_child = names->next < directory->child_count;
    if (has_child) *name = node_name(tree, listing_node(tree, *index = directory->first_child + names->next));
    if (names->dots < 2 && (!has_child || bytes_compare(bytes_of("..", names->dots + 1), *name) < 0)) {
        *index = names->dots ? place_of(names->writer, names->directory)->parent : names->directory;
        *name = bytes_of("..", ++names->dots);
        return true;
    }
    names->next += has_child;
    return has_child;
}

static uint8_t dirent_type(uint32_t mode) {
    static const uint8_t types[16] = {[DT_REG] = 1, [DT_DIR] = 2,  [DT_CHR] = 3,
                                      [DT_BLK] = 4, [DT_FIFO] = 5, [DT_LNK] = 7};
    return types[IFTODT(mode)];
}

/* Puts a directory's blocks in `content`. Each has as many entries as fit, and then their names. */
static bool list_directory(struct writer *writer, uint32_t directory) {
    struct names names = {writer, directory, 0, 0};
    struct bytes name;
    uint32_t index;
    for (writer->content.size = 0;;) {
        size_t count = 0, used = 0;
        for (struct names ahead = names;
             next_name(&ahead, &name, &index) && used + DIRENT + name.length <= BLOCK;)
            count++, used += DIRENT + name.length;
        if (!count) return true;
        size_t start = round_up(writer->content.size, BLOCK), text = count * DIRENT;
        if (start > UINT32_MAX - BLOCK ||
            !array_extend(&writer->content, start + used - writer->content.size))
            return fail_memory(writer->failure);
        uint8_t *block = writer->content.data + start;
        for (uint8_t *at = block; count-- && next_name(&names, &name, &index); at += DIRENT) {
            store_u64(at, number_of(writer, index));
            store_u32(at + 8, text | dirent_type(mode_of(table_entry(writer->table, index))) << 16);
            memcpy(block + text, name.data, name.length);
            text += name.length;
        }
    }
}

static bool content_of(struct writer *writer, uint32_t index, struct bytes *content) {
    const struct entry *entry = table_entry(writer->table, index);
    *content = entry_target(writer->table, entry);
    if (!S_ISDIR(entry->mode)) return true;
    if (!list_directory(writer, index)) return false;
    *content = bytes_of(writer->content.data, writer->content.size);
    return true;
}

static const char *why_unfit(const struct writer *writer, uint32_t index) {
    const struct entry *entry = table_entry(writer->table, index);
    struct place *place = place_of(writer, index);
    bool is_device = S_ISCHR(entry->mode) || S_ISBLK(entry->mode);
    if (passes_for_whiteout(entry)) return "it is a character device numbered 0:0";
    if (is_device && (entry->size >> 32 >= 1 << 12 || (uint32_t)entry->size >= 1 << 20))
        return "its device number is too large";
    if (S_ISREG(entry->mode) && entry->size > 1ull << MOST_CHUNK_BITS) return "it is larger than 8 TiB";
    /* Overlayfs looks for an object in the layers above the data first, and would take this for it. */
    if (index && !place->parent && is_object_name(key_name(entry_key(writer->table, entry))))
        return "its name has the form of those in the data layer";
    if (place->owner != index) return NULL;
    return erofs_xattrs(entry_xattrs(writer->table, entry), object_of(writer, index), NULL, &place->xattrs);
}

/* Gives an entry's inode the first place from `*end` on that keeps it in one block, if it can lie in one. */
static bool place_inode(struct writer *writer, uint32_t index, uint64_t *end) {
    const struct entry *entry = table_entry(writer->table, index);
    struct place *place = place_of(writer, index);
    const char *reason = why_unfit(writer, index);
    if (reason) return fail_at_key(writer->failure, FAILURE_REFUSED, reason, entry_key(writer->table, entry));
    struct bytes content;
    if (place->owner != index) return true;
    if (!content_of(writer, index, &content)) return false;
    uint32_t length = INODE + place->xattrs + (entry_has_object(entry) ? 4 : 0),
             tail = content.length % BLOCK;
    place->size = content.length;
    place->tail = tail <= LONGEST_TAIL && length + tail <= BLOCK ? tail : 0;
    place->first_block = writer->block_count;
    writer->block_count += round_up(place->size - place->tail, BLOCK) / BLOCK;
    length += place->tail;
    place->at = *end % BLOCK + length > BLOCK ? round_up(*end, BLOCK) : *end;
    *end = round_up(place->at + length, SLOT);
    return true;
}

static bool lay_out(struct writer *writer, const uint8_t *id) {
    struct erofs *image = writer->image;
    uint64_t end = SUPERBLOCK_AT + SUPERBLOCK, skipped = load_u32(id) % FIRST_SLOTS * (uint64_t)SLOT;
    if (!place_inode(writer, 0, &end)) return false;
    image->head = round_up(end, BLOCK);
    image->gap = skipped / BLOCK * BLOCK;
    end = image->head + skipped;
    for (uint32_t index = 1; index < table_count(writer->table); index++)
        if (!place_inode(writer, index, &end)) return false;
    writer->blocks_at = round_up(end, BLOCK);
    uint64_t size = writer->blocks_at + writer->block_count * BLOCK;
    if (size - image->gap > INT32_MAX || writer->tree.names.size > INT32_MAX)
        return fail(writer->failure, FAILURE_REFUSED, "its metadata takes over 2 GiB");
    return array_extend(&image->bytes, size - image->gap) || fail_memory(writer->failure);
}

static uint8_t *bytes_at(const struct erofs *image, uint64_t offset) {
    return image->bytes.data + (offset < image->head ? offset : offset - image->gap);
}

static bool write_inode(struct writer *writer, uint32_t index) {
    const struct entry *entry = table_entry(writer->table, index);
    struct place *place = place_of(writer, index);
    struct bytes content;
    if (!content_of(writer, index, &content)) return false;
    uint8_t *inode = bytes_at(writer->image, place->at), *after = inode + INODE + place->xattrs;
    erofs_xattrs(entry_xattrs(writer->table, entry), object_of(writer, index), inode + INODE, &place->xattrs);

    uint32_t layout = place->tail ? LAYOUT_BLOCKS_AND_TAIL : LAYOUT_BLOCKS, where = 0;
    uint32_t in_blocks = place->size - place->tail;
    if (entry_has_object(entry)) { /* One chunk, which is a hole. */
        layout = LAYOUT_CHUNKS;
        while (entry->size > (uint64_t)BLOCK << where) where++;
        store_u32(after, UINT32_MAX);
    } else if (S_ISCHR(entry->mode) || S_ISBLK(entry->mode)) {
        where = device_of(entry);
    } else if (in_blocks) {
        where = writer->blocks_at / BLOCK + place->first_block;
        memcpy(bytes_at(writer->image, (uint64_t)where * BLOCK), content.data, in_blocks);
    }
    memcpy(after, content.data + in_blocks, place->tail);

    uint32_t xattr_words = place->xattrs ? (place->xattrs - EROFS_XATTRS_HEADER) / 4 + 1 : 0;
    store_u32(inode, 1 | layout << 1 | xattr_words << 16);
    store_u32(inode + 4, mode_of(entry) & 0xffff);
    store_u64(inode + 8, S_ISREG(entry->mode) ? entry->size : place->size);
    store_u32(inode + 16, where);
    store_u32(inode + 20, index);
    store_u32(inode + 24, entry->uid);
    store_u32(inode + 28, entry->gid);
    store_u64(inode + 32, entry->mtime);
    store_u32(inode + 40, entry->mtime_ns);
    store_u32(inode + 44, place->links);
    return true;
}

static bool write_inodes(struct writer *writer, const uint8_t *id) {
    uint64_t count = 0;
    for (uint32_t index = 0; index < table_count(writer->table); index++)
        if (place_of(writer, index)->owner == index && (count++, !write_inode(writer, index))) return false;
    uint8_t *superblock = bytes_at(writer->image, SUPERBLOCK_AT);
    store_u32(superblock, MAGIC);
    store_u32(superblock + 8, HAS_MTIMES);
    store_u32(superblock + 12, BLOCK_BITS | number_of(writer, 0) << 16);
    store_u64(superblock + 16, count);
    store_u32(superblock + 36, writer->blocks_at / BLOCK + writer->block_count);
    memcpy(superblock + 48, id, EROFS_ID_SIZE);
    store_u32(superblock + 80, HAS_CHUNKS);
    return true;
}

/* Inodes lie in the order of their first names, so each name's row follows from its owner's. */
static bool list_names(struct writer *writer) {
    uint32_t count = table_count(writer->table), rows = 0;
    struct erofs_name *names = array_extend(&writer->image->names, count * sizeof *names);
    writer->content.size = 0;
    uint32_t *next_rows = array_extend(&writer->content, count * sizeof *next_rows);
    if (!names || !next_rows) return fail_memory(writer->failure);
    for (uint32_t index = 0; index < count; index++) {
        const struct place *place = place_of(writer, index);
        const struct node *node = listing_node(&writer->tree, index);
        if (place->owner == index) next_rows[index] = rows, rows += place->links;
        uint32_t row = next_rows[place->owner]++, parent = next_rows[place->parent] - 1;
        names[row] = (struct erofs_name){number_of(writer, index), parent, node->name, node->name_length};
    }
    writer->image->spellings = writer->tree.names;
    writer->tree.names = (struct array){0};
    return true;
}

bool erofs_write(struct erofs *image, const struct table *table, const struct hasher *hasher,
                 const uint8_t id[EROFS_ID_SIZE], struct failure *failure) {
    struct writer writer = {.table = table, .image = image, .failure = failure};
    bool done = listing_from_table(&writer.tree, table, failure) &&
                ((object_names(table, hasher, &writer.objects) &&
                  array_extend(&writer.places, table_count(table) * sizeof(struct place))) ||
                 fail_memory(failure)) &&
                find_owners(&writer) && lay_out(&writer, id) && write_inodes(&writer, id) &&
                list_names(&writer);
    listing_free(&writer.tree);
    array_free(&writer.objects);
    array_free(&writer.places);
    array_free(&writer.content);
    return done;
}

void erofs_free(struct erofs *image) {
    array_free(&image->bytes);
    array_free(&image->names);
    array_free(&image->spellings);
}
