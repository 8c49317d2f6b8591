/* A name is a hash of a file's size and extents. A long list is hashed in pieces, each of which starts with
 * the hash of the one before. */
#include "object_name.h"

enum { EXTENT_BYTES = CHUNK_ID_SIZE + 16, EXTENTS_A_PIECE = 1024, FILES_A_BATCH = 256 };

/* Appends the last piece of an entry's description to `text`, and gives its span. */
static bool describe(const struct table *table, const struct entry *entry, const struct hasher *hasher,
                     struct array *text, struct span *span) {
    uint8_t chain[CHUNK_ID_SIZE] = {0};
    store_u64(chain, entry->size);
    for (uint32_t done = 0;;) {
        uint32_t left = entry->extent_count - done, count = left < EXTENTS_A_PIECE ? left : EXTENTS_A_PIECE;
        *span = (struct span){.start = text->size, .length = sizeof chain + 4 + count * EXTENT_BYTES};
        uint8_t *at = array_extend(text, span->length);
        if (!at) return false;
        memcpy(at, chain, sizeof chain);
        store_u32(at + sizeof chain, done);
        for (at += sizeof chain + 4; count--; at += EXTENT_BYTES) {
            const struct extent *extent = table_extent(table, entry->first_extent + done++);
            store_u64(at, extent->offset);
            store_u32(at + 8, extent->length);
            store_u32(at + 12, extent->skip);
            memcpy(at + 16, extent->id, CHUNK_ID_SIZE);
        }
        if (done == entry->extent_count) return true;
        hasher_run(hasher, text->data, span, 1, chain);
        text->size = span->start;
    }
}

bool object_names(const struct table *table, const struct hasher *hasher, struct array *names) {
    _Static_assert((int)OBJECT_NAME_SIZE == (int)CHUNK_ID_SIZE, "a hash is spelled in place");
    size_t total = table_count(table);
    struct array text = {0};
    struct span spans[FILES_A_BATCH];
    bool done = array_extend(names, total * OBJECT_NAME_SIZE);
    for (size_t first = 0; done && first < total; first += FILES_A_BATCH) {
        size_t count = total - first < FILES_A_BATCH ? total - first : FILES_A_BATCH;
        text.size = 0;
        for (size_t index = 0; done && index < count; index++)
            done = describe(table, table_entry(table, first + index), hasher, &text, spans + index);
        if (done) hasher_run(hasher, text.data, spans, count, names->data + first * OBJECT_NAME_SIZE);
    }
    for (size_t at = 0; done && at < names->size; at++)
        names->data[at] = at % OBJECT_NAME_SIZE ? '0' + (names->data[at] & 63) : OBJECT_NAME_MARK;
    array_free(&text);
    return done;
}
