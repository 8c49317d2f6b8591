/* What a data layer knows: where each content's chunks are, and which of their frames are at hand.
 *
 * All of it can be derived again, so it may be cleared at any time. Any thread may call any function.
 */
#ifndef VHS_OBJECTS_H
#define VHS_OBJECTS_H

#include <pthread.h>

#include "object_name.h"

struct held_frame {
    const uint8_t *plain; /* NULL unless it is at hand. */
    void *owner;          /* The caller's, which keeps `plain` alive. */
    uint32_t serial;
    _Atomic bool offered;               /* By `objects_ahead`, since it was last at hand. */
    uint32_t first_extent, last_extent; /* The first that were learned to use it lie between these. */
};

struct object_range {
    char name[OBJECT_NAME_SIZE + 1];
    uint32_t index; /* In the table, until that is cleared. */
    uint64_t node, size, start, stop;
};

struct objects {
    struct hasher hasher;
    uint64_t salt; /* A secret, so that nobody can make two names that have one node. */

    pthread_rwlock_t lock; /* Guards all that follows. */
    /* An entry for each object, in no order. Its key is one path that has it, its link target is its name,
     * and its link group is its node. */
    struct table table;
    struct array slots;   /* A hash set of entry index + 1, by node. */
    struct array held;    /* A `held_frame` for each frame. */
    struct array checked; /* For each extent, the serial of the held frame in which its chunk was checked. */
    uint32_t serial;
};

void objects_start(struct objects *objects, struct hasher hasher, uint64_t salt);
/* Forgets everything, and moves `held` to the caller, whose are the owners in it. */
void objects_clear(struct objects *objects, struct array *held);

/* The number by which the kernel asks for an object. Another server with the same salt gives the same. */
uint64_t objects_node(const struct objects *objects, const uint8_t name[OBJECT_NAME_SIZE]);

/* Adds the contents of a table of whole entries. One that is known stays as it is, unless `replace` is set.
 * False means out of memory. */
bool objects_learn(struct objects *objects, const struct table *table, bool replace);
/* Puts a frame's bytes at hand, or takes them away for NULL. Swaps `*owner` for the one that it had. */
bool objects_hold(struct objects *objects, const struct frame *frame, const uint8_t *plain, void **owner);

/* Checks most of a held frame's chunks together, which is quicker than one at a time as they are read. */
void objects_check(struct objects *objects, const struct frame *frame);
/* Appends an `object_range` for each stretch of an object that lies in a frame, or for most. False means out
 * of memory. */
bool objects_ranges(struct objects *objects, const struct frame *frame, struct array *ranges);
/* Appends to `frames` those that a reader which has just missed `frame` will likely want next, each only
 * once. It looks as far ahead as it has frames at hand before that one, up to `most`, and returns how far. */
uint32_t objects_ahead(struct objects *objects, const struct frame *frame, uint32_t most,
                       struct array *frames);

/* The rest need the lock, for reading. */

const struct entry *objects_find(const struct objects *objects, uint64_t node);
/* Copies [start, stop) of an object to `out`. False means that a frame is not at hand, or that a chunk does
 * not match its ID. */
bool objects_read(struct objects *objects, const struct entry *object, uint64_t start, uint64_t stop,
                  uint8_t *out);

#endif
