#include "key_set.h"

struct bytes key_set_bound(const struct key_set *set, size_t index) {
    const size_t *ends = ARRAY_ITEMS(set->ends, size_t);
    size_t start = index ? ends[index - 1] : 0;
    return bytes_of(ends[index] ? set->text.data + start : NULL, ends[index] - start);
}

bool key_set_add_bound(struct key_set *set, struct bytes bound) {
    return array_append(&set->text, bound.data, bound.length) &&
           array_append(&set->ends, &set->text.size, sizeof(size_t));
}

size_t key_set_rank(const struct key_set *set, struct bytes key) {
    size_t low = 0, high = key_set_count(set);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (bytes_compare(key_set_bound(set, middle), key) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool key_set_is_single(const struct key_set *set, size_t index) {
    if (index + 1 >= key_set_count(set)) return false;
    struct bytes start = key_set_bound(set, index), stop = key_set_bound(set, index + 1);
    return stop.length == start.length + 1 && !stop.data[start.length] && bytes_start_with(stop, start);
}

void key_set_free(struct key_set *set) {
    array_free(&set->text);
    array_free(&set->ends);
}
