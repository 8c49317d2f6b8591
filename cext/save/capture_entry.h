/* The part of a capture that reads one entry. Only the thread that took an edit touches it or its node. */
#ifndef VHS_CAPTURE_ENTRY_H
#define VHS_CAPTURE_ENTRY_H

#include "capture.h"

/* Larger files are read a batch at a time. */
enum { WHOLE_FILE_LIMIT = BATCH_SIZE / 2 };

/* A regular file or an image that is being read. */
struct stream {
    uint32_t edit;
    int fd; /* -1 once it has been read to its end. */
    bool borrowed, quiet;
    struct node before;
    uint64_t position, data_end; /* No hole starts between the two. */
    struct bytes written;        /* What is left of the origin's. */
};

/* The only ranges to read of a file, or NULL. */
struct bytes capture_confinement(const struct capture *capture, uint32_t edit);
struct node *capture_node(const struct capture *capture, uint32_t edit);

/* Reads an entry whole, unless it is a file that does not fit the batch: then it sets `*too_large`. */
bool capture_entry(struct capture *capture, uint32_t edit, struct batch *batch, bool *too_large,
                   struct failure *failure);

/* Leaves `fd` at -1 if the entry has turned out not to need a stream. */
bool stream_open(struct capture *capture, uint32_t edit, struct batch *batch, struct stream *stream,
                 struct failure *failure);
/* Fills the batch, and closes the stream at its end. */
bool stream_read(struct capture *capture, struct stream *stream, struct batch *batch,
                 struct failure *failure);
void stream_close(struct stream *stream);

#endif
