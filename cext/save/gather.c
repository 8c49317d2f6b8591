#include "gather.h"

#include <stdlib.h>

enum { PAGE = 4096 };

/* A frame's part of `order`. */
struct uses {
    const uint32_t *next, *end;
};

static struct uses uses_of(const struct gather *gather, uint32_t frame) {
    const uint32_t *order = ARRAY_ITEMS(gather->order, uint32_t);
    const uint32_t *starts = ARRAY_ITEMS(gather->starts, uint32_t);
    return (struct uses){order + starts[frame], order + starts[frame + 1]};
}

static uint32_t *place_of(const struct gather *gather, uint32_t extent) {
    return ARRAY_ITEMS(gather->places, uint32_t) + extent;
}

bool gather_add(struct gather *gather, const struct table *leaf) {
    if (!table_add_entry(&gather->table, bytes_of(NULL, 0))) return false;
    for (uint32_t index = 0; index < table_extent_count(leaf); index++) {
        struct extent extent = *table_extent(leaf, index);
        extent.frame = table_add_frame(&gather->table, table_frame(leaf, extent.frame));
        if (extent.frame == NO_INDEX || !table_add_extent(&gather->table, &extent)) return false;
    }
    return true;
}

static int compare_places(const void *x, const void *y, void *table) {
    const struct extent *a = table_extent(table, *(const uint32_t *)x);
    const struct extent *b = table_extent(table, *(const uint32_t *)y);
    if (a->frame_offset != b->frame_offset) return a->frame_offset < b->frame_offset ? -1 : 1;
    return (a->skip > b->skip) - (a->skip < b->skip);
}

bool gather_sort(struct gather *gather) {
    struct table *table = &gather->table;
    uint32_t count = table_extent_count(table), frames = table_frame_count(table);
    if (!count) return true;
    uint32_t *order = array_extend(&gather->order, (size_t)count * sizeof *order);
    uint32_t *starts = order && array_extend(&gather->places, (size_t)count * sizeof(uint32_t))
                           ? array_extend(&gather->starts, (frames + 1) * sizeof *starts)
                           : NULL;
    if (!starts) return false;
    for (uint32_t index = 0; index < count; index++) starts[table_extent(table, index)->frame]++;
    for (uint32_t frame = 1; frame <= frames; frame++) starts[frame] += starts[frame - 1];
    for (uint32_t index = count; index-- > 0;) order[--starts[table_extent(table, index)->frame]] = index;
    for (uint32_t frame = 0; frame < frames; frame++)
        qsort_r(order + starts[frame], starts[frame + 1] - starts[frame], sizeof *order, compare_places,
                table);
    return true;
}

struct frame_use gather_use(const struct gather *gather, uint32_t frame) {
    struct frame_use use = {.is_paged = true};
    uint64_t reached = 0;
    for (struct uses uses = uses_of(gather, frame); uses.next < uses.end; uses.next++) {
        const struct extent *extent = table_extent(&gather->table, *uses.next);
        uint64_t start = (uint64_t)extent->frame_offset + extent->skip, stop = start + extent->length;
        if (stop > reached) use.bytes += stop - (start > reached ? start : reached), reached = stop;
        use.is_paged &= extent->chunk_length % PAGE == 0;
    }
    return use;
}

/* Moves past the extents of one chunk, and says whether they agree on it and one of them has all of it. */
static bool pass_chunk(const struct table *table, struct uses *uses) {
    const struct extent *first = table_extent(table, *uses->next);
    bool is_whole = false, agree = true;
    for (; uses->next < uses->end; uses->next++) {
        const struct extent *extent = table_extent(table, *uses->next);
        if (extent->frame_offset != first->frame_offset) break;
        is_whole |= extent->length == extent->chunk_length;
        agree &= extent->chunk_length == first->chunk_length && !memcmp(extent->id, first->id, CHUNK_ID_SIZE);
    }
    return is_whole && agree;
}

bool gather_take(struct gather *gather, uint32_t frame, const uint8_t *plain, const struct hasher *hasher,
                 struct array *taken, struct array *left) {
    const struct table *table = &gather->table;
    struct array spans = {0}, ids = {0};
    uint64_t reached = 0; /* Chunks that overlap are left, or a small frame could grow without bound. */
    for (struct uses uses = uses_of(gather, frame); uses.next < uses.end;) {
        const struct extent *extent = table_extent(table, *uses.next);
        struct span span = {
            .start = extent->frame_offset, .length = extent->chunk_length, .item = *uses.next};
        if (!pass_chunk(table, &uses) || span.start < reached) continue;
        array_append(&spans, &span, sizeof span);
        reached = (uint64_t)span.start + span.length;
    }
    size_t count = ARRAY_COUNT(spans, struct span), next = 0;
    const struct span *whole = ARRAY_ITEMS(spans, struct span);
    bool done = !spans.failed && (!count || array_extend(&ids, count * CHUNK_ID_SIZE));
    if (done && count) hasher_run(hasher, plain, whole, count, ids.data);
    for (struct uses uses = uses_of(gather, frame); done && uses.next < uses.end;) {
        const uint32_t *first = uses.next;
        pass_chunk(table, &uses);
        uint32_t place = NO_INDEX;
        if (next < count && whole[next].item == *first) {
            if (!memcmp(ids.data + next * CHUNK_ID_SIZE, table_extent(table, *first)->id, CHUNK_ID_SIZE)) {
                place = taken->size;
                array_append(taken, plain + whole[next].start, whole[next].length);
            }
            next++;
        }
        for (const uint32_t *use = first; use < uses.next; use++)
            if ((*place_of(gather, *use) = place) == NO_INDEX) array_append(left, use, sizeof *use);
    }
    array_free(&spans);
    array_free(&ids);
    return done && !taken->failed && !left->failed;
}

uint32_t gather_left(const struct gather *gather, uint32_t frame) {
    uint32_t count = 0;
    for (struct uses uses = uses_of(gather, frame); uses.next < uses.end; uses.next++)
        count += *place_of(gather, *uses.next) == NO_INDEX;
    return count;
}

bool gather_place(struct gather *gather, uint32_t frame, const struct frame *to, uint32_t start,
                  const uint32_t *left_at) {
    uint32_t index = table_add_frame(&gather->table, to);
    for (struct uses uses = uses_of(gather, frame); index != NO_INDEX && uses.next < uses.end; uses.next++) {
        struct extent *extent = table_extent(&gather->table, *uses.next);
        uint32_t place = *place_of(gather, *uses.next);
        extent->frame = index;
        extent->frame_offset = place == NO_INDEX ? *left_at++ : start + place;
    }
    return index != NO_INDEX;
}

void gather_free(struct gather *gather) {
    table_free(&gather->table);
    array_free(&gather->order);
    array_free(&gather->starts);
    array_free(&gather->places);
}
