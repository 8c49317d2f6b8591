/* The core's error report. A function that can fail returns false and fills one of these. */
#ifndef VHS_FAILURE_H
#define VHS_FAILURE_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

/* Causes that have no errno. */
enum { FAILURE_MALFORMED = -1, FAILURE_REFUSED = -2 };

struct failure {
    int code;         /* An errno or a FAILURE_ value; 0 while nothing has failed. */
    const char *what; /* Static: the verb that failed for an errno, else the reason. */
    size_t path_length;
    char path[1024]; /* Relative to the source or target, and cut short if longer. */
};

/* Always returns false, so that callers can `return fail(...)`. The first failure is kept. */
static inline bool fail(struct failure *failure, int code, const char *what) {
    if (!failure->code) {
        failure->code = code;
        failure->what = what;
        failure->path_length = 0;
    }
    return false;
}

static inline bool fail_at(struct failure *failure, int code, const char *what, const void *path,
                           size_t length) {
    if (failure->code) return false;
    fail(failure, code, what);
    failure->path_length = length < sizeof failure->path ? length : sizeof failure->path;
    if (length) memcpy(failure->path, path, failure->path_length);
    return false;
}

static inline bool fail_memory(struct failure *failure) { return fail(failure, ENOMEM, "allocate"); }

#endif
