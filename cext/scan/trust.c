#include "trust.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

enum { MILLISECOND = 1000000, SECOND = 1000000000, LONGEST_WAIT_MS = 25 };

int64_t file_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return (int64_t)now.tv_sec * SECOND + now.tv_nsec;
}

int64_t file_clock_pass(int64_t ctime) {
    int64_t now = file_clock();
    if (ctime > now + LONGEST_WAIT_MS * MILLISECOND) ctime = now + 1; /* The clock was set back. */
    for (int turn = 0; now <= ctime && turn < LONGEST_WAIT_MS * 4; turn++) {
        nanosleep(&(struct timespec){.tv_nsec = MILLISECOND / 4}, NULL);
        now = file_clock();
    }
    return now;
}

bool ctime_is_before(int64_t ctime, int64_t time) {
    /* A whole second most likely comes from a file system that keeps nothing finer. */
    return ctime < (ctime % SECOND ? time : time - SECOND);
}

bool writers_are_absent(int fd, enum trust trust) {
    if (trust == TRUST_NEVER) return false;
    /* A writer that opens the file while the lease is held has the kernel signal us. SIGURG is ignored
     * by default, whereas the usual SIGIO would end the process. */
    if (!fcntl(fd, F_SETSIG, SIGURG) && !fcntl(fd, F_SETLEASE, F_RDLCK)) {
        fcntl(fd, F_SETLEASE, F_UNLCK);
        if (trust == TRUST_LEASE) return true;
    } else if (errno == EAGAIN) {
        return false;
    }
    return trust == TRUST_FLUSHED || !fdatasync(fd);
}
