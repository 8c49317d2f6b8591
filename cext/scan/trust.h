/* The rule for when an unchanged `stat` proves that a file's bytes are unchanged.
 *
 * It does if the ctime is older than a time taken before the read, so that any later write moves it,
 * and nobody could write without moving it: through a shared mapping that is already dirty, or in a
 * write call that is still running.
 */
#ifndef VHS_TRUST_H
#define VHS_TRUST_H

#include <stdbool.h>
#include <stdint.h>

/* How to rule out such a writer on some file system. */
enum trust {
    TRUST_NEVER,
    TRUST_LEASE,   /* A read lease is granted only while nobody has the file open for writing. */
    TRUST_FLUSH,   /* Leases miss mappings here, but flushing the file makes the next write show. */
    TRUST_FLUSHED, /* The same, and the whole file system was flushed after the time was taken. */
};

/* Nanoseconds on the clock that the kernel stamps files with. */
int64_t file_clock(void);
/* Waits, for a few ticks at most, until the file clock has passed `ctime`. Returns its reading. */
int64_t file_clock_pass(int64_t ctime);
bool ctime_is_before(int64_t ctime, int64_t time);

/* Whether such writers are ruled out for `fd`, a regular file that is open for reading only. */
bool writers_are_absent(int fd, enum trust trust);

#endif
