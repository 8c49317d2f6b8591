#include <sys/stat.h>

#include "../fs/xattrs.h"
#include "page.h"

/* Reading past the end or past a limit sets `bad` and yields zeros, so checks can come in groups. */
struct input {
    const uint8_t *at, *end;
    bool bad;
};

struct decoder {
    struct table *table;
    struct input content, placement;
    struct array frames; /* The table index of each of the page's frames. */
    struct array key;
    size_t key_bytes, key_shared; /* The latter with the key before, which was valid. */
    struct failure *failure;
};

static uint64_t take_number(struct input *input, uint64_t limit) {
    uint64_t value = 0;
    for (unsigned shift = 0; input->at < input->end && shift < 64; shift += 7) {
        uint8_t byte = *input->at++;
        if (shift == 63 && byte > 1) break;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte & 0x80) continue;
        if (value <= limit) return value;
        break;
    }
    input->bad = true;
    return 0;
}

static struct bytes take_fixed(struct input *input, size_t length) {
    if (length > (size_t)(input->end - input->at)) {
        input->bad = true;
        length = 0;
    }
    input->at += length;
    return bytes_of(input->at - length, length);
}

static struct bytes take_bytes(struct input *input, size_t limit) {
    return take_fixed(input, take_number(input, limit));
}

static bool malformed(struct decoder *decoder, const char *reason) {
    return fail(decoder->failure, FAILURE_MALFORMED, reason);
}

static bool take_frames(struct decoder *decoder) {
    struct input *input = &decoder->placement;
    size_t pack_count = take_number(input, MAX_FRAME);
    struct bytes packs = take_fixed(input, pack_count * PACK_ID_SIZE);
    for (size_t left = take_number(input, MAX_FRAME); left && !input->bad; left--) {
        size_t pack = take_number(input, MAX_FRAME);
        struct frame frame;
        frame.offset = take_number(input, UINT32_MAX);
        frame.stored = take_number(input, MAX_FRAME);
        frame.plain = take_number(input, MAX_FRAME);
        if (input->bad || pack >= pack_count || !frame.stored || !frame.plain)
            return malformed(decoder, "a frame's location is out of range");
        memcpy(frame.pack, packs.data + pack * PACK_ID_SIZE, PACK_ID_SIZE);
        uint32_t index = table_add_frame(decoder->table, &frame);
        if (index == NO_INDEX || !array_append(&decoder->frames, &index, sizeof index))
            return fail_memory(decoder->failure);
    }
    return !input->bad || malformed(decoder, "the list of frames is cut short");
}

static bool take_extents(struct decoder *decoder, uint64_t end, bool continued) {
    struct input *input = &decoder->content;
    struct table *table = decoder->table;
    uint64_t size = table_entry(table, table_count(table) - 1)->size;
    size_t count = take_number(input, MAX_FRAME);
    if (input->bad || (continued && !count)) return malformed(decoder, "a list of extents is cut short");
    for (size_t index = 0; index < count; index++) {
        struct extent extent = {0};
        uint64_t gap = take_number(input, continued && !index ? 0 : INT64_MAX);
        uint64_t length = take_number(input, MAX_CHUNK << 1 | 1);
        extent.chunk_length = extent.length = length >> 1;
        if (length & 1) {
            extent.skip = take_number(input, MAX_CHUNK);
            extent.chunk_length = take_number(input, MAX_CHUNK);
        }
        struct bytes id = take_fixed(input, CHUNK_ID_SIZE);
        extent.offset = end + gap;
        if (input->bad || !extent.length || extent.skip + extent.length > extent.chunk_length ||
            extent.offset > size || extent.length > size - extent.offset)
            return malformed(decoder, "an extent lies outside its file or chunk");
        memcpy(extent.id, id.data, CHUNK_ID_SIZE);
        end = extent.offset + extent.length;

        size_t frame = take_number(&decoder->placement, MAX_FRAME);
        extent.frame_offset = take_number(&decoder->placement, MAX_FRAME);
        if (decoder->placement.bad || frame >= ARRAY_COUNT(decoder->frames, uint32_t))
            return malformed(decoder, "an extent has no frame");
        extent.frame = ARRAY_ITEMS(decoder->frames, uint32_t)[frame];
        if (extent.frame_offset + extent.chunk_length > table_frame(table, extent.frame)->plain)
            return malformed(decoder, "a chunk lies outside its frame");
        if (!table_add_extent(table, &extent)) return fail_memory(decoder->failure);
    }
    return true;
}

static struct entry *start_entry(struct decoder *decoder, struct bytes key) {
    struct table *table = decoder->table;
    uint32_t count = table_count(table);
    const char *reason = NULL;
    if (!key_is_valid_after(key, decoder->key_shared))
        reason = "a path is empty, absolute, too long, or holds '.' or '..'";
    else if (count && bytes_compare(entry_key(table, table_entry(table, count - 1)), key) >= 0)
        reason = "a path is repeated or out of order";
    if (reason) {
        fail_at_key(decoder->failure, FAILURE_MALFORMED, reason, key);
        return NULL;
    }
    struct entry *entry = table_add_entry(table, key);
    if (!entry) fail_memory(decoder->failure);
    return entry;
}

static bool take_continuation(struct decoder *decoder, struct bytes key, uint64_t offset) {
    struct table *table = decoder->table;
    struct entry *entry = table_count(table) ? table_entry(table, table_count(table) - 1) : NULL;
    if (!entry || !bytes_equal(entry_key(table, entry), key)) {
        if (!(entry = start_entry(decoder, key))) return false;
        entry->flags = ENTRY_PARTIAL;
        entry->mode = S_IFREG;
        entry->size = INT64_MAX;
    }
    const struct extent *last =
        entry->extent_count ? table_extent(table, table_extent_count(table) - 1) : NULL;
    if (!S_ISREG(entry->mode) || offset > INT64_MAX || (last && last->offset + last->length > offset))
        return malformed(decoder, "a page continues a file at the wrong place");
    return take_extents(decoder, offset, true);
}

static bool take_key(struct decoder *decoder) {
    struct array *key = &decoder->key;
    decoder->key_shared = key->size = take_number(&decoder->content, key->size);
    struct bytes suffix = take_bytes(&decoder->content, MAX_KEY);
    if (!array_append(key, suffix.data, suffix.length)) return fail_memory(decoder->failure);
    decoder->key_bytes += key->size;
    return (!decoder->content.bad && decoder->key_bytes <= MAX_PAGE_KEY_BYTES) ||
           malformed(decoder, "a path is cut short or too long");
}

static bool take_entry(struct decoder *decoder, uint8_t head) {
    struct input *input = &decoder->content;
    unsigned kind = head & RECORD_KIND_MASK;
    if (head & RECORD_RESERVED || kind == RECORD_CONTINUATION || kind >= RECORD_KINDS ||
        (head & RECORD_ALIGNED && kind != RECORD_FILE) || (head & RECORD_LINKED && kind == RECORD_DIRECTORY))
        return malformed(decoder, "a record has an unknown kind or flag");
    struct entry *entry = start_entry(decoder, bytes_of(decoder->key.data, decoder->key.size));
    if (!entry) return false;
    entry->flags = head & RECORD_ALIGNED ? ENTRY_ALIGNED : 0;
    entry->mode = record_file_types[kind] | take_number(input, 07777);
    entry->uid = take_number(input, UINT32_MAX);
    entry->gid = take_number(input, UINT32_MAX);
    uint64_t folded = take_number(input, UINT64_MAX);
    entry->mtime = (int64_t)((folded >> 1) ^ -(folded & 1));
    entry->mtime_ns = take_number(input, 999999999);
    if (head & RECORD_LINKED) {
        entry->link_group = take_number(input, UINT64_MAX);
        entry->link_count = take_number(input, UINT32_MAX);
        input->bad |= entry->link_count < 2;
    }
    struct bytes xattrs = bytes_of(NULL, 0), target = xattrs;
    if (head & RECORD_XATTRS) xattrs = take_bytes(input, MAX_XATTRS);
    if (kind == RECORD_FILE) entry->size = take_number(input, INT64_MAX);
    if (kind == RECORD_SYMLINK) {
        target = take_bytes(input, MAX_LINK_TARGET);
        input->bad |= !target.length || memchr(target.data, 0, target.length);
    }
    if (kind == RECORD_CHARACTER_DEVICE || kind == RECORD_BLOCK_DEVICE) {
        entry->size = take_number(input, UINT32_MAX) << 32;
        entry->size |= take_number(input, UINT32_MAX);
    }
    if (input->bad || !xattrs_are_valid(xattrs)) return malformed(decoder, "an entry's metadata is invalid");
    if (!table_set_blob(decoder->table, entry, target, xattrs)) return fail_memory(decoder->failure);
    return kind != RECORD_FILE || take_extents(decoder, 0, false);
}

static bool take_records(struct decoder *decoder, struct bytes first_key, uint64_t first_offset) {
    struct input *input = &decoder->content;
    if (input->at == input->end || (*input->at == RECORD_CONTINUATION) != (first_offset != 0))
        return malformed(decoder, "a page does not start where its parent says");
    for (bool first = true; input->at < input->end; first = false) {
        uint8_t head = *input->at++;
        if (first && first_offset) {
            if (!take_continuation(decoder, first_key, first_offset)) return false;
            continue;
        }
        if (!take_key(decoder)) return false;
        if (first && !bytes_equal(bytes_of(decoder->key.data, decoder->key.size), first_key))
            return malformed(decoder, "a page does not start where its parent says");
        if (!take_entry(decoder, head)) return false;
    }
    return decoder->placement.at == decoder->placement.end ||
           malformed(decoder, "a page has more locations than extents");
}

bool page_decode(struct table *table, struct bytes content, struct bytes placement, struct bytes first_key,
                 uint64_t first_offset, struct failure *failure) {
    struct decoder decoder = {
        .table = table,
        .content = {content.data, content.data + content.length, false},
        .placement = {placement.data, placement.data + placement.length, false},
        .failure = failure,
    };
    bool done = take_frames(&decoder) && take_records(&decoder, first_key, first_offset);
    array_free(&decoder.frames);
    array_free(&decoder.key);
    return done;
}
