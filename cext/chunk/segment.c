#include "segment.h"

#include "batch.h"

enum { PROBE = 16, BLOCK = 1024 };

bool packs_contain(struct bytes packs, const uint8_t *pack) {
    for (size_t low = 0, high = packs.length / PACK_ID_SIZE; low < high;) {
        size_t middle = (low + high) / 2;
        int order = memcmp(packs.data + middle * PACK_ID_SIZE, pack, PACK_ID_SIZE);
        if (!order) return true;
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return false;
}

static uint64_t checksum(const struct hint *hint) {
    return bytes_hash(bytes_of(hint, offsetof(struct hint, checksum))) | 1;
}

static const struct hint VACANT = {.stamp = UINT64_MAX};

static bool check_slot(const struct hint *slot, struct failure *failure) {
    bool whole = slot->checksum ? slot->checksum == checksum(slot) : !memcmp(slot, &VACANT, sizeof VACANT);
    return whole || fail(failure, FAILURE_MALFORMED, "a slot of the host index is damaged");
}

static uint32_t id_prefix(const uint8_t *id) { return __builtin_bswap32(load_u32(id)); }

static uint64_t home_slot(const struct segment *segment, const uint8_t *id) {
    uint64_t slots = segment->hints + segment->hints / 4;
    return (slots > UINT32_MAX ? UINT32_MAX : slots) * id_prefix(id) >> 32;
}

static size_t read_slots(int fd, struct hint *slots, size_t count, uint64_t first) {
    ssize_t got = read_fully(fd, (uint8_t *)slots, count * sizeof *slots, first * sizeof *slots);
    return got < 0 ? 0 : got / sizeof *slots;
}

bool segment_find(const struct segment *segment, const uint8_t *id,
                  bool (*found)(void *, const struct hint *), void *context, struct failure *failure) {
    struct hint slots[PROBE];
    size_t count = PROBE;
    for (uint64_t first = home_slot(segment, id); count == PROBE; first += PROBE) {
        count = read_slots(segment->fd, slots, PROBE, first);
        for (const struct hint *hint = slots; hint < slots + count; hint++) {
            if (!check_slot(hint, failure)) return false;
            int order = memcmp(hint->id, id, CHUNK_ID_SIZE);
            if (!hint->checksum || order > 0 || (!order && found(context, hint))) return true;
        }
    }
    return true;
}

/* One chunk may be in several packs, of which some may die, so the pack is part of a hint's identity. */
static int compare_hints(const struct hint *a, const struct hint *b) {
    int order = memcmp(a->id, b->id, CHUNK_ID_SIZE);
    return order ? order : memcmp(a->frame.pack, b->frame.pack, PACK_ID_SIZE);
}

struct writer {
    const struct segment *segment;
    uint64_t first, next; /* The slot that `block` starts at, and the first that is free. */
    struct hint last, block[BLOCK];
    int error;
};

static void flush(struct writer *writer) {
    size_t size = (writer->next - writer->first) * sizeof(struct hint);
    ssize_t written = pwrite(writer->segment->fd, writer->block, size, writer->first * sizeof(struct hint));
    if (written != (ssize_t)size) writer->error = written < 0 ? errno : ENOSPC;
    writer->first = writer->next;
}

static void append(struct writer *writer, const struct hint *slot) {
    if (writer->next == writer->first + BLOCK) flush(writer);
    writer->block[writer->next++ - writer->first] = *slot;
}

static void put(struct writer *writer, const struct hint *hint) {
    if (writer->next && compare_hints(&writer->last, hint) >= 0) return;
    for (uint64_t home = home_slot(writer->segment, hint->id); writer->next < home;) append(writer, &VACANT);
    append(writer, hint);
    writer->last = *hint;
}

static bool finish(struct writer *writer, struct failure *failure) {
    flush(writer);
    return !writer->error || fail(failure, writer->error, "write");
}

static struct hint hint_of(const struct table *table, uint32_t index, uint64_t stamp) {
    const struct extent *extent = table_extent(table, index);
    struct hint hint = {
        .frame = *table_frame(table, extent->frame), .frame_offset = extent->frame_offset, .stamp = stamp};
    memcpy(hint.id, extent->id, CHUNK_ID_SIZE);
    return hint;
}

static int compare_extents(const void *x, const void *y, void *table) {
    struct hint a = hint_of(table, *(const uint32_t *)x, 0), b = hint_of(table, *(const uint32_t *)y, 0);
    return compare_hints(&a, &b);
}

/* IDs are uniform, so placing each in a bucket by its prefix leaves almost nothing to sort. */
static bool sort_extents(const struct table *table, uint32_t start, uint32_t stop, struct array *sorted) {
    uint64_t buckets = (uint64_t)(stop - start) * 2 + 1;
    struct array bounds = {0};
    uint32_t *ends = array_extend(&bounds, (buckets + 1) * sizeof *ends);
    uint32_t *order = array_extend(sorted, (stop - start) * sizeof *order);
    if (ends && order) {
        for (uint32_t index = start; index < stop; index++)
            ends[(buckets * id_prefix(table_extent(table, index)->id) >> 32) + 1]++;
        for (uint64_t bucket = 0; bucket < buckets; bucket++) ends[bucket + 1] += ends[bucket];
        for (uint32_t index = start; index < stop; index++)
            order[ends[buckets * id_prefix(table_extent(table, index)->id) >> 32]++] = index;
        for (uint64_t bucket = 0, first = 0; bucket < buckets; first = ends[bucket++])
            if (ends[bucket] - first > 1)
                qsort_r(order + first, ends[bucket] - first, sizeof *order, compare_extents, (void *)table);
    }
    array_free(&bounds);
    return ends && order;
}

bool segment_write(struct segment *out, const struct table *table, uint32_t start, uint32_t stop,
                   uint64_t stamp, struct failure *failure) {
    out->hints = stop - start;
    struct writer writer = {.segment = out};
    struct array sorted = {0};
    bool done = sort_extents(table, start, stop, &sorted) || fail_memory(failure);
    for (uint32_t place = 0; done && place < stop - start; place++) {
        uint32_t index = ARRAY_ITEMS(sorted, uint32_t)[place];
        if (table_extent(table, index)->length != table_extent(table, index)->chunk_length) continue;
        struct hint hint = hint_of(table, index, stamp);
        hint.checksum = checksum(&hint);
        put(&writer, &hint);
    }
    array_free(&sorted);
    array_shed();
    return done && finish(&writer, failure);
}

struct reader {
    int fd;
    struct bytes dead;
    struct failure *failure;
    uint64_t first;
    size_t at, count;
    struct hint block[BLOCK];
};

static const struct hint *next_hint(struct reader *reader) {
    for (;;) {
        if (reader->at == reader->count) {
            reader->first += reader->count;
            reader->at = 0;
            if (!(reader->count = read_slots(reader->fd, reader->block, BLOCK, reader->first))) return NULL;
        }
        const struct hint *hint = reader->block + reader->at++;
        if (!check_slot(hint, reader->failure)) return NULL;
        if (hint->checksum && !packs_contain(reader->dead, hint->frame.pack)) return hint;
    }
}

/* Counts the merged hints, and writes them if there is a writer. */
static uint64_t merge(const struct segment *a, const struct segment *b, struct bytes dead,
                      struct writer *writer, struct failure *failure) {
    struct reader left = {.fd = a->fd, .dead = dead, .failure = failure};
    struct reader right = {.fd = b->fd, .dead = dead, .failure = failure};
    uint64_t count = 0;
    for (const struct hint *x = next_hint(&left), *y = next_hint(&right); x || y; count++) {
        int order = !x ? 1 : !y ? -1 : compare_hints(x, y);
        if (writer) put(writer, order < 0 || (!order && x->stamp > y->stamp) ? x : y);
        if (order <= 0) x = next_hint(&left);
        if (order >= 0) y = next_hint(&right);
    }
    return count;
}

bool segment_merge(struct segment *out, const struct segment *a, const struct segment *b, struct bytes dead,
                   struct failure *failure) {
    out->hints = merge(a, b, dead, NULL, failure);
    struct writer writer = {.segment = out};
    if (!failure->code) merge(a, b, dead, &writer, failure);
    return !failure->code && finish(&writer, failure);
}
