#include "dedup.h"

/* What the host index knows of one span. */
struct match {
    const struct reuse *reuse;
    uint32_t length;
    bool found, live, is_new;
    struct hint hint;
};

/* A live pack is the better match: it cannot make the save start again, and adds none to the snapshot. */
static bool consider(void *context, const struct hint *hint) {
    struct match *match = context;
    const struct reuse *reuse = match->reuse;
    if (packs_contain(reuse->banned, hint->frame.pack) || !hint->frame.stored ||
        (uint64_t)hint->frame_offset + match->length > hint->frame.plain)
        return false;
    match->live = packs_contain(reuse->live, hint->frame.pack);
    if (match->live || (!match->found && hint->stamp >= reuse->horizon))
        match->found = true, match->hint = *hint;
    return match->live;
}

static uint32_t *slot_of(const struct dedup *dedup, const uint8_t *id) {
    uint32_t *slots = ARRAY_ITEMS(dedup->slots, uint32_t);
    size_t mask = ARRAY_COUNT(dedup->slots, uint32_t) - 1, at = load_u64(id + 8) & mask;
    while (slots[at] && memcmp(table_extent(dedup->table, slots[at] - 1)->id, id, CHUNK_ID_SIZE))
        at = (at + 1) & mask;
    return slots + at;
}

static bool make_room(struct dedup *dedup, size_t extra) {
    size_t count = ARRAY_COUNT(dedup->slots, uint32_t);
    if ((dedup->used + extra) * 2 < count) return true;
    for (count = 1024; count < (dedup->used + extra) * 4;) count *= 2;
    array_free(&dedup->slots);
    if (!array_extend(&dedup->slots, count * sizeof(uint32_t))) return false;
    /* Going by extents, not by the old slots, reads a spilled table in order. Unclaimed ones have no ID. */
    for (uint32_t index = 0; index < table_extent_count(dedup->table); index++) {
        const uint8_t *id = table_extent(dedup->table, index)->id;
        if (!is_zero(id, CHUNK_ID_SIZE) && !*slot_of(dedup, id)) *slot_of(dedup, id) = index + 1;
        array_shed_sometimes(index);
    }
    return true;
}

static bool place_new(struct table *table, const struct span *span, struct extent *extent,
                      struct array *frames) {
    struct new_frame *frame = frames->size ? (struct new_frame *)(frames->data + frames->size) - 1 : NULL;
    bool is_image = table_count(table) && table_entry(table, extent->entry)->flags & ENTRY_ALIGNED;
    if (!frame || frame->length >= (is_image ? IMAGE_FRAME_TARGET : FRAME_TARGET)) {
        struct frame unwritten = {0};
        struct new_frame next = {table_add_frame(table, &unwritten), span->start, 0};
        if (next.index == NO_INDEX || !(frame = array_append(frames, &next, sizeof next))) return false;
    }
    extent->frame = frame->index;
    extent->frame_offset = frame->length;
    table_frame(table, frame->index)->plain = frame->length += span->length;
    return true;
}

static bool claim(struct dedup *dedup, const struct span *span, const uint8_t *id, struct match *match,
                  struct array *frames) {
    struct table *table = dedup->table;
    struct extent *extent = table_extent(table, span->item);
    memcpy(extent->id, id, CHUNK_ID_SIZE);
    uint32_t *slot = slot_of(dedup, id);
    if (*slot) {
        extent->frame = table_extent(table, *slot - 1)->frame;
        extent->frame_offset = table_extent(table, *slot - 1)->frame_offset;
        return true;
    }
    *slot = span->item + 1;
    dedup->used++;
    match->is_new = !match->found;
    if (match->is_new) return place_new(table, span, extent, frames);
    if (!match->live && match->hint.stamp < dedup->oldest_stamp) dedup->oldest_stamp = match->hint.stamp;
    extent->frame = table_add_frame(table, &match->hint.frame);
    extent->frame_offset = match->hint.frame_offset;
    return extent->frame != NO_INDEX;
}

static void close_gaps(struct batch *batch, const struct match *matches, const struct new_frame *frame) {
    uint32_t filled = 0;
    for (size_t index = 0; index < batch_count(batch); index++) {
        const struct span *span = batch_span(batch, index);
        if (!matches[index].is_new) continue;
        if (filled == frame->length) frame++, filled = 0;
        if (frame->start + filled != span->start)
            memmove(batch->buffer + frame->start + filled, batch->buffer + span->start, span->length);
        filled += span->length;
    }
}

bool dedup_claim(struct dedup *dedup, const struct reuse *reuse, struct batch *batch, struct array *frames,
                 struct failure *failure) {
    size_t count = batch_count(batch);
    struct match *matches = calloc(count + 1, sizeof *matches);
    if (!matches) return fail_memory(failure);
    for (size_t index = 0; index < count; index++) {
        struct match *match = matches + index;
        match->reuse = reuse;
        match->length = batch_span(batch, index)->length;
        for (size_t segment = reuse->segment_count; segment-- > 0 && !match->live;)
            if (!segment_find(reuse->segments + segment, batch_id(batch, index), consider, match, failure)) {
                free(matches);
                return false;
            }
    }
    pthread_mutex_lock(dedup->lock);
    bool done = make_room(dedup, count);
    for (size_t index = 0; done && index < count; index++)
        done = claim(dedup, batch_span(batch, index), batch_id(batch, index), matches + index, frames);
    pthread_mutex_unlock(dedup->lock);
    if (done) close_gaps(batch, matches, ARRAY_ITEMS(*frames, struct new_frame));
    free(matches);
    return done || fail_memory(failure);
}

void dedup_free(struct dedup *dedup) { array_free(&dedup->slots); }
