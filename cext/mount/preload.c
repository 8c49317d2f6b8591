#include "preload.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "requests.h"

/* Old C libraries have neither the call nor its flag. The number is the same on all usual processors. */
enum { CLOSE_RANGE = 436, UNSHARE_FIRST = 2 };
enum { ADVISED_AT_ONCE = 128 << 10, LISTING_BYTES = 16 << 10 };

struct preload {
    const char *directory;
    const struct object_range *ranges;
    size_t count;
};

/* Has the kernel make the inodes of many objects for one request. */
static bool list(int folder, uint32_t first, uint32_t stop) {
    uint8_t entries[LISTING_BYTES];
    long got = lseek(folder, listing_offset(first, stop), SEEK_SET);
    while (got > 0) got = syscall(SYS_getdents64, folder, entries, sizeof entries);
    return !got;
}

static void advise(int folder, const struct object_range *range) {
    /* A page that goes on in the next frame would have that fetched, and then the one after. */
    uint64_t page = sysconf(_SC_PAGESIZE), start = (range->start + page - 1) & -page;
    uint64_t stop = range->stop == range->size ? range->stop : range->stop & -page;
    int file = start < stop ? openat(folder, range->name, O_RDONLY) : -1;
    if (file < 0) return;
    for (; start < stop; start += ADVISED_AT_ONCE)
        posix_fadvise(file, start, stop - start < ADVISED_AT_ONCE ? stop - start : ADVISED_AT_ONCE,
                      POSIX_FADV_WILLNEED);
    close(file);
}

/* A thread that awaits its own process's answer outlasts a kill. So it first gives up the process's
 * descriptors: /dev/fuse must close with the last server, or the mount would hang instead of stopping. */
static void *run(void *argument) {
    const struct preload *preload = argument;
    sigset_t all; /* A handler would expect those descriptors. */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    if (syscall(CLOSE_RANGE, 0, ~0U, UNSHARE_FIRST)) return NULL;
    int folder = open(preload->directory, O_RDONLY | O_DIRECTORY);
    if (folder < 0) return NULL;
    if (list(folder, preload->ranges->index, preload->ranges[preload->count - 1].index + 1))
        for (size_t index = 0; index < preload->count; index++) advise(folder, preload->ranges + index);
    close(folder);
    return NULL;
}

bool preload_frame(struct objects *objects, const struct frame *frame, const char *directory) {
    struct array ranges = {0};
    bool done = objects_ranges(objects, frame, &ranges);
    struct preload preload = {directory, ARRAY_ITEMS(ranges, struct object_range),
                              ARRAY_COUNT(ranges, struct object_range)};
    pthread_t thread;
    if (done && preload.count && !pthread_create(&thread, NULL, run, &preload)) pthread_join(thread, NULL);
    array_free(&ranges);
    return done;
}
