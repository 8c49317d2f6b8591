/* One thread's working memory: a buffer of file data, the chunks in it, and their IDs.
 *
 * One stage fills `spans`, `batch_hash` turns them into `ids`, and another acts on the result. A zeroed
 * struct is ready for use. It is reused from call to call, and holds no descriptor in between.
 */
#ifndef VHS_BATCH_H
#define VHS_BATCH_H

#include <stdlib.h>
#include <unistd.h>

#include "../fs/beneath.h"
#include "../hash/hasher.h"
#include "chunker.h"

enum { BATCH_SIZE = 4 << 20 };

struct batch {
    uint8_t *buffer; /* BATCH_SIZE bytes, once `batch_begin` has succeeded. */
    size_t used;
    struct array spans, ids, xattrs;
    struct cursor cursor;
};

static inline size_t batch_count(const struct batch *batch) { return ARRAY_COUNT(batch->spans, struct span); }
static inline struct span *batch_span(const struct batch *batch, size_t index) {
    return ARRAY_ITEMS(batch->spans, struct span) + index;
}
static inline const uint8_t *batch_id(const struct batch *batch, size_t index) {
    return batch->ids.data + index * CHUNK_ID_SIZE;
}

static inline bool batch_begin(struct batch *batch) {
    batch->used = batch->spans.size = batch->ids.size = 0;
    batch->spans.failed = batch->ids.failed = batch->xattrs.failed = false;
    if (!batch->buffer) batch->buffer = aligned_alloc(4096, BATCH_SIZE);
    return batch->buffer;
}

/* Fills `ids`. The spans lie in `data`, which need not be the batch's own buffer. */
static inline bool batch_hash(struct batch *batch, const struct hasher *hasher, const uint8_t *data,
                              struct failure *failure) {
    batch->ids.size = 0;
    if (!batch_count(batch)) return true; /* Its arrays may be null. */
    if (!array_extend(&batch->ids, batch_count(batch) * CHUNK_ID_SIZE)) return fail_memory(failure);
    hasher_run(hasher, data, batch_span(batch, 0), batch_count(batch), batch->ids.data);
    return true;
}

/* Reads until `length` bytes or the end of the file. Returns the count, or -1 with errno set. */
static inline ssize_t read_fully(int fd, uint8_t *buffer, size_t length, uint64_t offset) {
    size_t done = 0;
    while (done < length) {
        ssize_t got = pread(fd, buffer + done, length - done, offset + done);
        if (got < 0 && errno != EINTR) return -1;
        if (!got) break;
        if (got > 0) done += got;
    }
    return done;
}

static inline void batch_free(struct batch *batch) {
    free(batch->buffer);
    array_free(&batch->spans);
    array_free(&batch->ids);
    array_free(&batch->xattrs);
    cursor_close(&batch->cursor);
}

#endif
