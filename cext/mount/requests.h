/* The data layer's side of the FUSE protocol: one flat directory, with a file for each object. */
#ifndef VHS_REQUESTS_H
#define VHS_REQUESTS_H

#include "objects.h"

enum { REQUEST_ROOM = 2048, LONGEST_REPLY = (1 << 20) + 16, REQUEST_BUFFER = REQUEST_ROOM + LONGEST_REPLY };

/* Writes the whole reply to a request, and gives its length, which is 0 if it takes none. False means that
 * the answer is not at hand. */
bool request_answer(struct objects *objects, struct bytes request, uint8_t reply[LONGEST_REPLY],
                    size_t *length);

/* Answers the requests on a FUSE descriptor, until one needs more than is at hand. That one is then at the
 * start of `buffer`, which has at least REQUEST_BUFFER bytes. Returns 0, or the errno of a failed read. */
int requests_serve(struct objects *objects, int device, uint8_t *buffer, size_t size);

/* The offset at which the top directory lists a range of the table's objects. At 0 it is empty. */
static inline uint64_t listing_offset(uint32_t first, uint32_t stop) { return (uint64_t)stop << 32 | first; }

#endif
