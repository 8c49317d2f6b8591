#include <sys/stat.h>

#include "page.h"

/* One entry in ENTRY_CUT starts a page, and so does one later extent of a file in EXTENT_CUT. Both are
 * picked by hash, so a change does not move the cuts around it. The limits only stop unlucky runs. */
enum { ENTRY_CUT = 128, EXTENT_CUT = 256, CONTENT_LIMIT = 128 << 10, KEY_LIMIT = 2 << 20 };

const uint32_t record_file_types[RECORD_KINDS] = {0, S_IFREG, S_IFDIR, S_IFLNK, S_IFIFO, S_IFCHR, S_IFBLK};

struct encoder {
    const struct table *table;
    struct page *page;
    struct array frames;    /* Table indices, in the order of first use. */
    struct array locations; /* The tail of the placement section. */
    struct array extents;   /* The current record's, which follow their count. */
    struct bytes previous_key;
    size_t key_bytes;
};

struct pack_usage {
    uint8_t pack[PACK_ID_SIZE], bytes[8];
};

static void put_number(struct array *out, uint64_t value) {
    if (!array_reserve(out, 10)) return;
    for (; value >= 0x80; value >>= 7) out->data[out->size++] = value | 0x80;
    out->data[out->size++] = value;
}

static void put_bytes(struct array *out, struct bytes text) {
    put_number(out, text.length);
    array_append(out, text.data, text.length);
}

static size_t pack_number(struct page *page, const uint8_t *pack) {
    size_t count = ARRAY_COUNT(page->usage, struct pack_usage);
    for (size_t index = count; index-- > 0;)
        if (!memcmp(ARRAY_ITEMS(page->usage, struct pack_usage)[index].pack, pack, PACK_ID_SIZE))
            return index;
    struct pack_usage *usage = array_extend(&page->usage, sizeof *usage);
    if (usage) memcpy(usage->pack, pack, PACK_ID_SIZE);
    return count;
}

static size_t frame_number(struct encoder *encoder, uint32_t frame) {
    size_t count = ARRAY_COUNT(encoder->frames, uint32_t);
    for (size_t index = count; index-- > 0;)
        if (ARRAY_ITEMS(encoder->frames, uint32_t)[index] == frame) return index;
    array_append(&encoder->frames, &frame, sizeof frame);
    return count;
}

static void put_location(struct encoder *encoder, const struct extent *extent) {
    put_number(&encoder->locations, frame_number(encoder, extent->frame));
    put_number(&encoder->locations, extent->frame_offset);
    const struct frame *frame = table_frame(encoder->table, extent->frame);
    size_t pack = pack_number(encoder->page, frame->pack);
    if (encoder->page->usage.failed) return;
    uint8_t *bytes = ARRAY_ITEMS(encoder->page->usage, struct pack_usage)[pack].bytes;
    uint64_t share = ((uint64_t)extent->length * frame->stored + frame->plain - 1) / frame->plain;
    store_u64(bytes, load_u64(bytes) + share);
}

static void put_metadata(struct encoder *encoder, const struct entry *entry) {
    struct array *out = &encoder->page->content;
    uint8_t head = RECORD_FILE;
    while (head < RECORD_KINDS - 1 && record_file_types[head] != (entry->mode & S_IFMT)) head++;
    if (entry->flags & ENTRY_ALIGNED) head |= RECORD_ALIGNED;
    if (entry->xattrs_length) head |= RECORD_XATTRS;
    if (entry->link_count) head |= RECORD_LINKED;
    array_append(out, &head, 1);

    struct bytes key = entry_key(encoder->table, entry), previous = encoder->previous_key;
    size_t shared = 0;
    while (shared < key.length && shared < previous.length && key.data[shared] == previous.data[shared])
        shared++;
    put_number(out, shared);
    put_bytes(out, bytes_of(key.data + shared, key.length - shared));
    encoder->previous_key = key;
    encoder->key_bytes += key.length;

    put_number(out, entry->mode & 07777);
    put_number(out, entry->uid);
    put_number(out, entry->gid);
    put_number(out, ((uint64_t)entry->mtime << 1) ^ (uint64_t)(entry->mtime >> 63));
    put_number(out, entry->mtime_ns);
    if (entry->link_count) {
        put_number(out, entry->link_group);
        put_number(out, entry->link_count);
    }
    if (entry->xattrs_length) put_bytes(out, entry_xattrs(encoder->table, entry));
    if (S_ISREG(entry->mode)) put_number(out, entry->size);
    if (S_ISLNK(entry->mode)) put_bytes(out, entry_target(encoder->table, entry));
    if (S_ISCHR(entry->mode) || S_ISBLK(entry->mode)) {
        put_number(out, entry->size >> 32);
        put_number(out, (uint32_t)entry->size);
    }
    encoder->page->entries++;
    if (S_ISREG(entry->mode)) encoder->page->file_bytes += entry->size;
}

bool key_starts_page(struct bytes key) { return bytes_hash(key) % ENTRY_CUT == 0; }

/* An image's extents stay where they are; another file's shift, but keep their chunks. */
static bool extent_starts_page(const struct entry *entry, const struct extent *extent) {
    uint64_t hash = entry->flags & ENTRY_ALIGNED ? mix(extent->offset) : load_u64(extent->id);
    return hash % EXTENT_CUT == 0;
}

/* Writes extents from `first` until the page ends, and returns the index of the next. */
static uint32_t put_extents(struct encoder *encoder, const struct entry *entry, uint32_t first,
                            uint64_t end) {
    struct array *out = &encoder->extents, *content = &encoder->page->content;
    out->size = 0;
    uint32_t index = first;
    for (; index < entry->extent_count; index++) {
        const struct extent *extent = table_extent(encoder->table, entry->first_extent + index);
        if (index > first && (extent_starts_page(entry, extent) || content->size + out->size > CONTENT_LIMIT))
            break;
        bool sliced = extent->length != extent->chunk_length;
        put_number(out, extent->offset - end);
        put_number(out, (uint64_t)extent->length << 1 | sliced);
        if (sliced) {
            put_number(out, extent->skip);
            put_number(out, extent->chunk_length);
        }
        array_append(out, extent->id, CHUNK_ID_SIZE);
        put_location(encoder, extent);
        end = extent->offset + extent->length;
        array_shed_sometimes(entry->first_extent + index);
    }
    put_number(content, index - first);
    array_append(content, out->data, out->size);
    return index;
}

static void put_records(struct encoder *encoder, struct page_position *position) {
    const struct table *table = encoder->table;
    struct page *page = encoder->page;
    for (uint32_t first = position->entry; position->entry < table_count(table); position->entry++) {
        const struct entry *entry = table_entry(table, position->entry);
        if (position->entry > first && (key_starts_page(entry_key(table, entry)) ||
                                        page->content.size > CONTENT_LIMIT || encoder->key_bytes > KEY_LIMIT))
            return;
        uint64_t start = 0;
        if (position->extent) {
            start = page->first_offset = table_extent(table, entry->first_extent + position->extent)->offset;
            put_number(&page->content, RECORD_CONTINUATION);
        } else {
            put_metadata(encoder, entry);
        }
        if (!S_ISREG(entry->mode)) continue;
        position->extent = put_extents(encoder, entry, position->extent, start);
        if (position->extent < entry->extent_count) return;
        position->extent = 0;
    }
}

static void put_placement(struct encoder *encoder) {
    struct page *page = encoder->page;
    struct array *out = &page->placement;
    size_t packs = ARRAY_COUNT(page->usage, struct pack_usage);
    put_number(out, packs);
    for (size_t index = 0; index < packs; index++)
        array_append(out, ARRAY_ITEMS(page->usage, struct pack_usage)[index].pack, PACK_ID_SIZE);
    size_t frames = ARRAY_COUNT(encoder->frames, uint32_t);
    put_number(out, frames);
    for (size_t index = 0; index < frames; index++) {
        const struct frame *frame =
            table_frame(encoder->table, ARRAY_ITEMS(encoder->frames, uint32_t)[index]);
        put_number(out, pack_number(page, frame->pack));
        put_number(out, frame->offset);
        put_number(out, frame->stored);
        put_number(out, frame->plain);
    }
    array_append(out, encoder->locations.data, encoder->locations.size);
}

static bool finish(struct encoder *encoder) {
    const struct page *page = encoder->page;
    put_placement(encoder);
    bool failed = encoder->frames.failed || encoder->locations.failed || encoder->extents.failed ||
                  page->content.failed || page->placement.failed || page->usage.failed;
    array_free(&encoder->frames);
    array_free(&encoder->locations);
    array_free(&encoder->extents);
    return !failed;
}

bool page_encode(const struct table *table, struct page_position *position, struct page *page) {
    struct encoder encoder = {.table = table, .page = page};
    put_records(&encoder, position);
    return finish(&encoder);
}

bool page_place(const struct table *table, const struct entry *entry, struct page *page) {
    struct encoder encoder = {.table = table, .page = page};
    for (uint32_t index = 0; index < entry->extent_count; index++)
        put_location(&encoder, table_extent(table, entry->first_extent + index));
    return finish(&encoder);
}

void page_free(struct page *page) {
    array_free(&page->content);
    array_free(&page->placement);
    array_free(&page->usage);
}
