/* Stands between the core and its allocators, by the linker's --wrap, to fail them and to count leaks.
 *
 * Arrays double, so few appends really allocate. Each is treated as if it did, which reaches the error
 * path of every call from a small input. Tests set the variables through ctypes.
 */
#include <errno.h>
#include <sys/mman.h>

#include "../../cext/base/array.h"

_Atomic long allocations_made, allocations_held;
long allocations_failing; /* Counted from 1, so 0 fails nothing. */

static bool fails(void) {
    if (++allocations_made != allocations_failing) return false;
    errno = ENOMEM;
    return true;
}

static void *held(void *block) {
    allocations_held += block != NULL;
    return block;
}

#define WRAP(type, name, ...)        \
    type __real_##name(__VA_ARGS__); \
    type __wrap_##name(__VA_ARGS__)

WRAP(void *, malloc, size_t size) { return fails() ? NULL : held(__real_malloc(size)); }
WRAP(void *, calloc, size_t count, size_t size) { return fails() ? NULL : held(__real_calloc(count, size)); }

WRAP(void *, aligned_alloc, size_t alignment, size_t size) {
    return fails() ? NULL : held(__real_aligned_alloc(alignment, size));
}

WRAP(void *, realloc, void *block, size_t size) {
    if (fails()) return NULL;
    return block ? __real_realloc(block, size) : held(__real_realloc(NULL, size));
}

WRAP(void, free, void *block) {
    allocations_held -= block != NULL;
    __real_free(block);
}

WRAP(void *, PyMem_Calloc, size_t count, size_t size) {
    return fails() ? NULL : held(__real_PyMem_Calloc(count, size));
}

WRAP(void, PyMem_Free, void *block) {
    allocations_held -= block != NULL;
    __real_PyMem_Free(block);
}

/* With 64-bit offsets, calls of `mmap` are compiled as calls of this. */
WRAP(void *, mmap64, void *at, size_t size, int access, int flags, int fd, off_t offset) {
    void *mapping = fails() ? MAP_FAILED : __real_mmap64(at, size, access, flags, fd, offset);
    allocations_held += mapping != MAP_FAILED;
    return mapping;
}

WRAP(int, munmap, void *mapping, size_t size) {
    allocations_held--;
    return __real_munmap(mapping, size);
}

WRAP(bool, array_reserve, struct array *array, size_t extra) {
    array->failed |= fails();
    return __real_array_reserve(array, extra);
}

WRAP(void *, array_extend, struct array *array, size_t size) {
    array->failed |= fails();
    return __real_array_extend(array, size);
}

WRAP(void *, array_append, struct array *array, const void *data, size_t size) {
    array->failed |= fails();
    return __real_array_append(array, data, size);
}
