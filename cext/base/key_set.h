/* A set of manifest keys, held as the bounds of half-open ranges: a start, a stop, a start, and so on.
 *
 * A zeroed struct is the empty set. After an odd number of bounds, the last range has no end.
 */
#ifndef VHS_KEY_SET_H
#define VHS_KEY_SET_H

#include "key.h"

struct key_set {
    struct array text, ends; /* The bounds side by side, and where each ends. */
};

static inline size_t key_set_count(const struct key_set *set) { return ARRAY_COUNT(set->ends, size_t); }
struct bytes key_set_bound(const struct key_set *set, size_t index);
/* Bounds must come in increasing order. Returns false when out of memory. */
bool key_set_add_bound(struct key_set *set, struct bytes bound);

/* How many bounds are not greater than `key`. */
size_t key_set_rank(const struct key_set *set, struct bytes key);
static inline bool key_set_holds(const struct key_set *set, struct bytes key) {
    return key_set_rank(set, key) % 2;
}
/* Whether the range that starts at bound `index` holds that one key and no other. */
bool key_set_is_single(const struct key_set *set, size_t index);

void key_set_free(struct key_set *set);

#endif
