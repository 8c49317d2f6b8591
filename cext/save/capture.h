/* The reader of what changed: metadata goes into a table of edits, and file data into batches of chunks.
 *
 * After `capture_start`, any number of threads call `capture_fill`, each with its own batch, until it
 * reports the end. `capture_next_round` then says whether to do that again, and `capture_finish` comes
 * last. What is read is written back to the walk's nodes, which become the next stat cache.
 */
#ifndef VHS_CAPTURE_H
#define VHS_CAPTURE_H

#include "../chunk/batch.h"
#include "../scan/walk.h"

struct capture {
    struct walk *walk;   /* Borrowed, and finished. */
    struct table *edits; /* Borrowed. Its entries and keys do not move while threads are at work. */
    struct chunker chunker;
    struct array jobs; /* One for each edit. */
    struct array confined;
    int64_t read_after; /* On the file clock: nothing was read before this. */
    uint64_t files_to_read, bytes_to_read;
    _Atomic uint64_t bytes_read, bytes_passed; /* The latter counts holes too. */

    pthread_mutex_t lock; /* Guards the table's blobs, extents and frames, and all that follows. */
    pthread_cond_t changed;
    uint32_t next;         /* The first edit that no thread has taken. */
    struct array deferred; /* Edits whose files are too large to read at once. */
    struct array streams;  /* Such files, open, that no thread is reading just now. */
    unsigned running;
    bool failed;
};

/* `capture` is zeroed but for its first three fields, and `edits` is empty. */
bool capture_start(struct capture *capture, struct failure *failure);
/* These two come before the first fill, and return false if the edit is no file that was to be read.
 *
 * A spared file, which must be of `size`, gets ENTRY_SAME_DATA instead, unless it changes after the walk. Of
 * a confined one only some ranges are read, which are borrowed. Few files may be confined. */
bool capture_spare(struct capture *capture, uint32_t edit, uint64_t size);
bool capture_confine(struct capture *capture, uint32_t edit, struct bytes ranges);
/* Each span's `item` is the index of its extent, which still lacks its ID and frame. A batch may be empty
 * although more is to come. */
bool capture_fill(struct capture *capture, struct batch *batch, bool *more, struct failure *failure);
/* Gives hard links what was read through their first link. Sets `*more` if some must be read after all. */
bool capture_next_round(struct capture *capture, bool *more, struct failure *failure);
bool capture_finish(struct capture *capture, struct failure *failure);
void capture_free(struct capture *capture);

#endif
