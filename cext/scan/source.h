/* The source of a walk: one directory, or named files and directories under a made-up top. */
#ifndef VHS_SOURCE_H
#define VHS_SOURCE_H

#include <unistd.h>

#include "../fs/beneath.h"
#include "trust.h"

struct origin {
    char name[MAX_NAME + 1]; /* Empty where the origin is itself the top directory. */
    int fd;                  /* Borrowed. */
    enum trust trust;
    struct bytes written; /* Borrowed. If it has data, the only ranges to read of an image (save/patch.h). */
};

struct source {
    struct origin *origins; /* Sorted by name. */
    size_t count;
};

static inline bool source_is_assembled(const struct source *source) { return source->origins[0].name[0]; }

/* The origin that holds `*key`, which is rewritten to be relative to it. NULL for a made-up top. */
static inline const struct origin *source_origin(const struct source *source, struct bytes *key) {
    if (!source_is_assembled(source)) return source->origins;
    if (!key->length) return NULL;
    bool is_origin = !key->data[0];
    struct bytes name = is_origin ? key_name(*key) : bytes_of(key->data, strlen((const char *)key->data));
    *key = bytes_of(key->data + name.length + 1, key->length - name.length - 1);
    const struct origin *origin = source->origins;
    while (!bytes_equal(name, bytes_of(origin->name, strlen(origin->name)))) origin++;
    return origin;
}

/* Flushes whole file systems, where that is cheaper than a flush for each of `files`.
 * Call it after taking the time that reads must follow. */
static inline void source_expect_reads(const struct source *source, uint64_t files) {
    enum { MANY = 256 };
    for (struct origin *origin = source->origins; origin < source->origins + source->count; origin++)
        if (origin->trust == TRUST_FLUSH && files > MANY && !syncfs(origin->fd))
            origin->trust = TRUST_FLUSHED;
}

#endif
