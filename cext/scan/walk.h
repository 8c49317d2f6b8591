/* The parallel directory walk, compared with the stat cache as it goes.
 *
 * Fill in the settings of a zeroed struct and call `walk_start`. Then any number of threads call
 * `walk_step` until it reports the end. Everything that the settings point to outlives the walk.
 */
#ifndef VHS_WALK_H
#define VHS_WALK_H

#include <pthread.h>

#include "../base/key_set.h"
#include "ignore.h"
#include "listing.h"
#include "source.h"

/* Limits on ignore files, since a snapshot's root holds them all. Each counts as its text, its directory's
 * path and an overhead. */
enum { MAX_IGNORE_FILE = 1 << 20, MAX_IGNORE_BYTES = 16 << 20, IGNORE_FILE_OVERHEAD = 64 };

struct ignore_file {
    struct array directory; /* Its path. */
    struct rules rules;
};

struct file_id {
    uint64_t inode;
    uint32_t device;
};

struct walk {
    /* Settings. */
    struct source source;
    const struct listing *cached; /* Possibly empty. */
    uint32_t known_flags;         /* Which of NODE_KNOWN may be believed of it. */
    struct rules excludes, keep;
    struct array own; /* The `file_id`s of directories to leave out. */
    /* Set when walking a restore's target, to the tree that belongs there. Ignore files then come from
     * `walk_add_ignore_file` instead of the disk, and they only affect paths that this tree lacks. */
    const struct listing *guide;
    bool skip_ignore_files; /* Read none from the disk, so that they are files like any other. */
    bool unlock;            /* Give ourselves the right to enter our own directories. */
    /* The source is the upper layer of one of vhs's own overlays (layer.h). Whiteouts are then left out, and
     * directories that are left out are listed all the same. */
    bool is_layer;
    /* Optional, and asked about every directory, each after its parent. It may give the text of an ignore
     * file that lies elsewhere, which then counts instead of the directory's own. False ends the walk.
     * In a layer, it is not asked about one that is not merged and has none of its own, and `marked` is false
     * for one that is neither opaque nor renamed. */
    bool (*find_rules)(void *context, struct bytes path, int fd, bool has_own, bool marked,
                       struct array *text);
    void *rules_context;
    /* For a source that is one directory. Unless `only` is empty, no key outside it is looked at, so it must
     * hold the directories above those in it. The data at the `vouched` keys counts as known. */
    struct key_set only, vouched;

    /* Results, complete once no step is running and one has reported the end. */
    struct listing found;
    struct array ignore_files; /* Owned pointers. */
    size_t ignore_bytes;
    int64_t newest_ctime;
    uint64_t xattrs_digest; /* Of a layer's directories. */
    _Atomic bool too_deep;  /* Part of a layer is left out, and lies too deep to be listed. */

    int64_t started;
    pthread_mutex_t lock; /* Guards the results and all that follows. */
    pthread_cond_t changed;
    struct array tasks;
    unsigned running;
    bool failed;
};

/* Gives the walk a directory's ignore file. Calls must come in byte order of `directory`. */
bool walk_add_ignore_file(struct walk *walk, struct bytes directory, struct bytes text);
bool walk_start(struct walk *walk, struct failure *failure);
/* Lists a bounded number of directories. Sets `*more` unless the walk is over. */
bool walk_step(struct walk *walk, bool *more, struct failure *failure);
void walk_free(struct walk *walk);

#endif
