/* A growable byte array that moves to a temporary file once it is large.
 *
 * The tables of a huge image would not fit the memory budget, so past a threshold an array lives in a
 * mapped, unlinked file, and `array_shed` hands its pages back to the kernel.
 *
 * A zeroed struct is an empty array. Growing one moves its data; callers do their own locking.
 */
#ifndef VHS_ARRAY_H
#define VHS_ARRAY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct array {
    uint8_t *data;
    size_t size, capacity;
    struct spill *spill;
    bool failed; /* Sticky, so that a run of appends needs one check at its end. */
};

#define ARRAY_ITEMS(array, type) ((type *)(array).data)
#define ARRAY_COUNT(array, type) ((array).size / sizeof(type))

bool array_reserve(struct array *array, size_t extra);
/* Both return the new bytes, or NULL when out of memory. `array_extend` zeroes them. */
void *array_extend(struct array *array, size_t size);
void *array_append(struct array *array, const void *data, size_t size);
void array_free(struct array *array);

/* Sets the folder that this thread's arrays spill to. With "" or an unusable one, they stay in memory.
 * `folder` is borrowed until the thread ends or sets another. */
void array_set_spill_folder(const char *folder);
const char *array_spill_folder(void);
/* Sets one folder and threshold for every thread, until it is called with "". For tests. */
void array_configure_spill(const char *folder, size_t threshold);
/* Drops every spilled array's resident pages. Contents are unaffected, so any thread may call it. */
void array_shed(void);

/* Sheds every so often, for loops over whole tables. */
static inline void array_shed_sometimes(size_t iteration) {
    if ((iteration & 0x3fff) == 0x3fff) array_shed();
}

#endif
