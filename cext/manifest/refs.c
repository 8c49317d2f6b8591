#include "refs.h"

enum { CONTENT_SIZE = CHUNK_ID_SIZE + 28, PLACEMENT_SIZE = PACK_ID_SIZE + 32, USAGE_SIZE = PACK_ID_SIZE + 8 };

/* The caller has checked the length. */
static struct bytes take(struct bytes *rest, size_t length) {
    struct bytes taken = {rest->data, length};
    rest->data += length;
    rest->length -= length;
    return taken;
}

static uint32_t take_u32(struct bytes *rest) { return load_u32(take(rest, 4).data); }
static uint64_t take_u64(struct bytes *rest) { return load_u64(take(rest, 8).data); }

static bool take_content(struct bytes *rest, struct page_ref *ref) {
    if (rest->length < CONTENT_SIZE) return false;
    ref->content_id = take(rest, CHUNK_ID_SIZE);
    ref->first_offset = take_u64(rest);
    ref->entries = take_u64(rest);
    ref->file_bytes = take_u64(rest);
    uint64_t key_length = take_u32(rest);
    if (key_length > rest->length) return false;
    ref->first_key = take(rest, key_length);
    return true;
}

static bool take_placement(struct bytes *rest, struct page_ref *ref) {
    if (rest->length < PLACEMENT_SIZE) return false;
    memcpy(ref->frame.pack, take(rest, PACK_ID_SIZE).data, PACK_ID_SIZE);
    ref->frame.offset = take_u32(rest);
    ref->frame.stored = take_u32(rest);
    ref->frame.plain = take_u32(rest);
    ref->frame_offset = take_u32(rest);
    ref->length = take_u32(rest);
    ref->checksum = take_u64(rest);
    uint64_t usage_length = (uint64_t)take_u32(rest) * USAGE_SIZE;
    if (usage_length > rest->length) return false;
    ref->usage = take(rest, usage_length);
    return true;
}

bool refs_take(struct ref_list *list, struct failure *failure) {
    struct page_ref before = list->ref, *ref = &list->ref;
    if (!take_content(&list->content, ref) || !take_placement(&list->placement, ref))
        return fail(failure, FAILURE_MALFORMED, "its list of pages is cut short");
    if (!ref->frame.stored || ref->frame.stored > MAX_FRAME || ref->frame.plain > MAX_FRAME || !ref->length ||
        (uint64_t)ref->frame_offset + ref->length > ref->frame.plain)
        return fail(failure, FAILURE_MALFORMED, "a page lies outside its frame");
    int order = before.length ? bytes_compare(before.first_key, ref->first_key) : -1;
    return order < 0 || (!order && before.first_offset < ref->first_offset) ||
           fail(failure, FAILURE_MALFORMED, "its pages are out of order");
}
