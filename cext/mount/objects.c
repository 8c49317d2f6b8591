#include "objects.h"

#include <stdatomic.h>

enum { CHECKED_TOGETHER = 1024, LEAST_STREAK = 2 };

static struct held_frame *held_at(const struct objects *objects, uint32_t index) {
    return ARRAY_ITEMS(objects->held, struct held_frame) + index;
}

void objects_start(struct objects *objects, struct hasher hasher, uint64_t salt) {
    *objects = (struct objects){
        .hasher = hasher,
        .salt = salt,
#ifdef PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP /* Or busy readers would keep a new frame out. */
        .lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
#else
        .lock = PTHREAD_RWLOCK_INITIALIZER,
#endif
    };
}

void objects_clear(struct objects *objects, struct array *held) {
    pthread_rwlock_wrlock(&objects->lock);
    table_free(&objects->table);
    array_free(&objects->slots);
    array_free(&objects->checked);
    *held = objects->held;
    objects->held = (struct array){0};
    pthread_rwlock_unlock(&objects->lock);
}

uint64_t objects_node(const struct objects *objects, const uint8_t name[OBJECT_NAME_SIZE]) {
    uint64_t node = objects->salt;
    for (size_t at = 0; at < OBJECT_NAME_SIZE; at += 8) node = mix(node ^ load_u64(name + at));
    return node < 2 ? node + 2 : node; /* Those are no node, and the top directory. */
}

static uint32_t *slot_of(const struct objects *objects, uint64_t node) {
    uint32_t *slots = ARRAY_ITEMS(objects->slots, uint32_t);
    size_t mask = ARRAY_COUNT(objects->slots, uint32_t) - 1, at = node & mask;
    while (slots[at] && table_entry(&objects->table, slots[at] - 1)->link_group != node) at = (at + 1) & mask;
    return slots + at;
}

const struct entry *objects_find(const struct objects *objects, uint64_t node) {
    uint32_t slot = objects->slots.size ? *slot_of(objects, node) : 0;
    return slot ? table_entry(&objects->table, slot - 1) : NULL;
}

static bool make_room(struct objects *objects, size_t more) {
    size_t count = 64, needed = (table_count(&objects->table) + more) * 2;
    if (needed < ARRAY_COUNT(objects->slots, uint32_t)) return true;
    while (count <= needed) count *= 2;
    struct array old = objects->slots, slots = {0};
    if (!array_extend(&slots, count * sizeof(uint32_t))) return false;
    objects->slots = slots;
    for (size_t at = 0; at < ARRAY_COUNT(old, uint32_t); at++) {
        uint32_t slot = ARRAY_ITEMS(old, uint32_t)[at];
        if (slot) *slot_of(objects, table_entry(&objects->table, slot - 1)->link_group) = slot;
    }
    array_free(&old);
    return true;
}

static bool grow_to(struct array *array, size_t size) { return array_extend(array, size - array->size); }

static bool cover_table(struct objects *objects) {
    return grow_to(&objects->held, table_frame_count(&objects->table) * sizeof(struct held_frame)) &&
           grow_to(&objects->checked, table_extent_count(&objects->table) * sizeof(uint32_t));
}

static bool add_object(struct objects *objects, const struct table *from, uint32_t index, const uint8_t *name,
                       bool replace) {
    struct table *table = &objects->table;
    struct bytes spelled = bytes_of(name, OBJECT_NAME_SIZE);
    uint64_t node = objects_node(objects, name);
    const struct entry *known = objects_find(objects, node);
    /* A node never passes to another name. The later one cannot be read, rather than be read wrongly. */
    if (known && !(replace && bytes_equal(entry_target(table, known), spelled))) return true;
    if (!table_copy_entries(table, from, index, index + 1) || !cover_table(objects)) return false;
    struct entry *object = table_entry(table, table_count(table) - 1);
    if (!table_set_blob(table, object, spelled, bytes_of(NULL, 0))) return false;
    object->link_group = node;
    for (uint32_t at = object->first_extent; at < table_extent_count(table); at++) {
        struct held_frame *held = held_at(objects, table_extent(table, at)->frame);
        if (!held->last_extent) held->first_extent = at;
        if (at - held->first_extent < CHECKED_TOGETHER) held->last_extent = at + 1;
    }
    *slot_of(objects, node) = table_count(table);
    return true;
}

bool objects_learn(struct objects *objects, const struct table *table, bool replace) {
    struct array names = {0};
    bool done = object_names(table, &objects->hasher, &names);
    pthread_rwlock_wrlock(&objects->lock);
    done = done && make_room(objects, table_count(table));
    for (uint32_t index = 0; done && index < table_count(table); index++) {
        const struct entry *entry = table_entry(table, index);
        if (entry_has_object(entry) && !(entry->flags & ENTRY_PARTIAL))
            done = add_object(objects, table, index, names.data + (size_t)index * OBJECT_NAME_SIZE, replace);
    }
    pthread_rwlock_unlock(&objects->lock);
    array_free(&names);
    return done;
}

bool objects_hold(struct objects *objects, const struct frame *frame, const uint8_t *plain, void **owner) {
    pthread_rwlock_wrlock(&objects->lock);
    uint32_t index = table_add_frame(&objects->table, frame);
    bool done = index != NO_INDEX && cover_table(objects);
    if (done) {
        if (!++objects->serial) memset(objects->checked.data, 0, objects->checked.size), objects->serial++;
        struct held_frame *held = held_at(objects, index);
        void *earlier = held->owner;
        held->plain = plain, held->owner = *owner, held->serial = objects->serial;
        held->offered = false;
        *owner = earlier;
    }
    pthread_rwlock_unlock(&objects->lock);
    return done;
}

/* A frame that memory ran out for may be in the table alone. */
static uint32_t index_of(const struct objects *objects, const struct frame *frame) {
    uint32_t index = table_find_frame(&objects->table, frame);
    return index < ARRAY_COUNT(objects->held, struct held_frame) ? index : NO_INDEX;
}

void objects_check(struct objects *objects, const struct frame *frame) {
    struct span spans[CHECKED_TOGETHER];
    uint8_t ids[CHECKED_TOGETHER][CHUNK_ID_SIZE];
    size_t count = 0, bytes = 0;
    pthread_rwlock_rdlock(&objects->lock);
    uint32_t index = index_of(objects, frame);
    const struct held_frame *held = index == NO_INDEX ? NULL : held_at(objects, index);
    if (held && held->plain) {
        for (uint32_t at = held->first_extent; at < held->last_extent && bytes < frame->plain; at++) {
            const struct extent *extent = table_extent(&objects->table, at);
            if (extent->frame != index || ARRAY_ITEMS(objects->checked, _Atomic uint32_t)[at] == held->serial)
                continue;
            spans[count++] =
                (struct span){.start = extent->frame_offset, .length = extent->chunk_length, .item = at};
            bytes += extent->chunk_length;
        }
        if (count) hasher_run(&objects->hasher, held->plain, spans, count, *ids);
        while (count--)
            if (!memcmp(ids[count], table_extent(&objects->table, spans[count].item)->id, CHUNK_ID_SIZE))
                ARRAY_ITEMS(objects->checked, _Atomic uint32_t)[spans[count].item] = held->serial;
    }
    pthread_rwlock_unlock(&objects->lock);
}

static uint32_t owner_of(const struct table *table, uint32_t extent) {
    uint32_t low = 0, high = table_count(table);
    while (high - low > 1) {
        uint32_t middle = low + (high - low) / 2;
        *(table_entry(table, middle)->first_extent <= extent ? &low : &high) = middle;
    }
    return low;
}

bool objects_ranges(struct objects *objects, const struct frame *frame, struct array *ranges) {
    const struct table *table = &objects->table;
    pthread_rwlock_rdlock(&objects->lock);
    uint32_t index = index_of(objects, frame), bytes = 0;
    struct held_frame held = index == NO_INDEX ? (struct held_frame){0} : *held_at(objects, index);
    struct object_range *last = NULL;
    for (uint32_t at = held.first_extent; held.plain && at < held.last_extent && bytes < frame->plain; at++) {
        const struct extent *extent = table_extent(table, at);
        if (extent->frame != index) continue;
        uint32_t owner = owner_of(table, at);
        const struct entry *object = table_entry(table, owner);
        if (!last || last->node != object->link_group || last->stop != extent->offset) {
            if (!(last = array_extend(ranges, sizeof *last))) break;
            *last = (struct object_range){
                .index = owner, .node = object->link_group, .size = object->size, .start = extent->offset};
            memcpy(last->name, entry_target(table, object).data, OBJECT_NAME_SIZE);
        }
        last->stop = extent->offset + extent->length;
        bytes += extent->length;
    }
    pthread_rwlock_unlock(&objects->lock);
    return !ranges->failed;
}

uint32_t objects_ahead(struct objects *objects, const struct frame *frame, uint32_t most,
                       struct array *frames) {
    pthread_rwlock_rdlock(&objects->lock);
    uint32_t index = index_of(objects, frame), streak = 0,
             total = ARRAY_COUNT(objects->held, struct held_frame);
    while (index != NO_INDEX && streak < most && streak < index &&
           held_at(objects, index - streak - 1)->plain)
        streak++;
    for (uint32_t next = index + 1; streak >= LEAST_STREAK && next <= index + streak && next < total; next++)
        if (!held_at(objects, next)->plain && !atomic_exchange(&held_at(objects, next)->offered, true))
            array_append(frames, table_frame(&objects->table, next), sizeof *frame);
    pthread_rwlock_unlock(&objects->lock);
    return streak;
}

/* Gives an extent's chunk, if that is at hand and intact. Each copy of it is hashed once. */
static const uint8_t *checked_chunk(struct objects *objects, uint32_t index) {
    const struct extent *extent = table_extent(&objects->table, index);
    const struct held_frame *held = held_at(objects, extent->frame);
    _Atomic uint32_t *checked = ARRAY_ITEMS(objects->checked, _Atomic uint32_t) + index;
    if (!held->plain) return NULL;
    if (*checked != held->serial) {
        uint8_t id[CHUNK_ID_SIZE];
        struct span span = {.start = extent->frame_offset, .length = extent->chunk_length};
        hasher_run(&objects->hasher, held->plain, &span, 1, id);
        if (memcmp(id, extent->id, sizeof id)) return NULL;
        *checked = held->serial;
    }
    return held->plain + extent->frame_offset;
}

bool objects_read(struct objects *objects, const struct entry *object, uint64_t start, uint64_t stop,
                  uint8_t *out) {
    uint64_t filled = start;
    uint32_t end = object->first_extent + object->extent_count;
    for (uint32_t index = table_seek(&objects->table, object, start); index < end && filled < stop; index++) {
        const struct extent *extent = table_extent(&objects->table, index);
        if (extent->offset >= stop) break;
        const uint8_t *chunk = checked_chunk(objects, index);
        if (!chunk) return false;
        uint64_t low = extent->offset > filled ? extent->offset : filled;
        uint64_t high = extent->offset + extent->length < stop ? extent->offset + extent->length : stop;
        memset(out + (filled - start), 0, low - filled);
        memcpy(out + (low - start), chunk + extent->skip + (low - extent->offset), high - low);
        filled = high;
    }
    memset(out + (filled - start), 0, stop - filled);
    return true;
}
