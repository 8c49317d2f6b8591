#include "intake.h"

static bool add_extents(struct table *table, struct batch *batch, size_t first_span) {
    for (size_t index = first_span; index < batch_count(batch); index++) {
        struct span *span = batch_span(batch, index);
        struct extent extent = {.offset = span->offset, .length = span->length, .chunk_length = span->length};
        span->item = table_extent_count(table);
        if (span->item >= NO_INDEX - 1 || !array_append(&table->extents, &extent, sizeof extent))
            return false;
        array_shed_sometimes(span->item);
    }
    return true;
}

bool intake_add(struct intake *intake, struct batch *batch, struct bytes data, uint64_t offset, bool last,
                bool aligned, size_t *consumed) {
    size_t first_span = batch_count(batch);
    memcpy(batch->buffer + batch->used, data.data, data.length);
    struct piece piece = {.buffer = batch->buffer,
                          .start = batch->used,
                          .length = data.length,
                          .offset = offset,
                          .last = last,
                          .aligned = aligned};
    batch->used += *consumed = chunker_cut(&intake->chunker, &piece, &batch->spans);
    if (batch->spans.failed) return false;
    pthread_mutex_lock(&intake->lock);
    bool done = add_extents(&intake->table, batch, first_span);
    pthread_mutex_unlock(&intake->lock);
    return done;
}

bool intake_attach(const struct intake *intake, uint32_t start, uint32_t stop, struct table *table) {
    for (uint32_t index = start; index < stop; index++) {
        struct extent extent = *table_extent(&intake->table, index);
        extent.frame = table_add_frame(table, table_frame(&intake->table, extent.frame));
        if (extent.frame == NO_INDEX || !table_add_extent(table, &extent)) return false;
    }
    return true;
}
