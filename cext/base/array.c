#include "array.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SPILL_THRESHOLD = 32 << 20 };

struct spill {
    int fd;
    void *data;
    size_t size;
    struct spill *next;
};

/* Guards the list, each spill's mapping and the settings. */
static pthread_mutex_t spill_lock = PTHREAD_MUTEX_INITIALIZER;
static struct spill *spills;
static char forced_folder[PATH_MAX];
static _Atomic size_t spill_threshold = SPILL_THRESHOLD;

/* A key, since the loader aborts if it has no memory for a library's thread-local variables. */
static pthread_key_t folder_key;
static bool has_folder_key;

__attribute__((constructor)) static void make_folder_key(void) {
    has_folder_key = !pthread_key_create(&folder_key, NULL);
}

const char *array_spill_folder(void) {
    const char *folder = has_folder_key ? pthread_getspecific(folder_key) : NULL;
    return folder ? folder : "";
}

void array_set_spill_folder(const char *folder) {
    if (has_folder_key) pthread_setspecific(folder_key, folder);
}

void array_configure_spill(const char *folder, size_t threshold) {
    pthread_mutex_lock(&spill_lock);
    snprintf(forced_folder, sizeof forced_folder, "%s", folder);
    spill_threshold = *folder ? threshold : SPILL_THRESHOLD;
    pthread_mutex_unlock(&spill_lock);
}

void array_shed(void) {
    pthread_mutex_lock(&spill_lock);
    for (struct spill *spill = spills; spill; spill = spill->next)
        madvise(spill->data, spill->size, MADV_DONTNEED);
    pthread_mutex_unlock(&spill_lock);
}

/* Blocks are allocated up front, because a full disk would otherwise show as SIGBUS. */
static bool map_spill(struct spill *spill, size_t size) {
    if (fallocate(spill->fd, 0, 0, (off_t)size)) return false;
    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, spill->fd, 0);
    if (data == MAP_FAILED) return false;
    madvise(data, size, MADV_RANDOM);
    if (spill->data) munmap(spill->data, spill->size);
    spill->data = data;
    spill->size = size;
    return true;
}

static bool start_spill(struct array *array, size_t capacity) {
    struct spill *spill = calloc(1, sizeof *spill);
    if (!spill) return false;
    spill->fd =
        open(*forced_folder ? forced_folder : array_spill_folder(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (spill->fd < 0 || !map_spill(spill, capacity)) {
        if (spill->fd >= 0) close(spill->fd);
        free(spill);
        return false;
    }
    if (array->size) memcpy(spill->data, array->data, array->size);
    free(array->data);
    spill->next = spills;
    array->spill = spills = spill;
    return true;
}

static void end_spill(struct spill *spill) {
    pthread_mutex_lock(&spill_lock);
    struct spill **link = &spills;
    while (*link != spill) link = &(*link)->next;
    *link = spill->next;
    pthread_mutex_unlock(&spill_lock);
    munmap(spill->data, spill->size);
    close(spill->fd);
    free(spill);
}

static uint8_t *regrow(struct array *array, size_t capacity) {
    if (array->spill || capacity > spill_threshold) {
        pthread_mutex_lock(&spill_lock);
        bool spilled = array->spill ? map_spill(array->spill, capacity) : start_spill(array, capacity);
        pthread_mutex_unlock(&spill_lock);
        if (spilled) return array->spill->data;
    }
    if (!array->spill) return realloc(array->data, capacity);
    uint8_t *data = malloc(capacity); /* The disk is full: carry on in memory. */
    if (!data) return NULL;
    memcpy(data, array->data, array->size);
    end_spill(array->spill);
    array->spill = NULL;
    return data;
}

bool array_reserve(struct array *array, size_t extra) {
    if (array->failed) return false;
    if (array->data && extra <= array->capacity - array->size) return true;
    uint8_t *data = NULL;
    size_t capacity = array->capacity ? array->capacity * 2 : 256;
    if (extra < SIZE_MAX / 2 - array->size) {
        if (capacity < array->size + extra) capacity = array->size + extra;
        data = regrow(array, capacity);
    }
    if (!data) {
        array->failed = true;
        return false;
    }
    array->data = data;
    array->capacity = capacity;
    return true;
}

void *array_extend(struct array *array, size_t size) {
    enum { STEP = 8 << 20 };
    if (!array_reserve(array, size)) return NULL;
    uint8_t *start = array->data + array->size;
    for (size_t done = 0; done < size; done += STEP) {
        if (done) array_shed();
        memset(start + done, 0, size - done < STEP ? size - done : STEP);
    }
    array->size += size;
    return start;
}

void *array_append(struct array *array, const void *data, size_t size) {
    if (!array_reserve(array, size)) return NULL;
    uint8_t *start = array->data + array->size;
    if (size) memcpy(start, data, size);
    array->size += size;
    return start;
}

void array_free(struct array *array) {
    if (array->spill)
        end_spill(array->spill);
    else
        free(array->data);
    *array = (struct array){0};
}
