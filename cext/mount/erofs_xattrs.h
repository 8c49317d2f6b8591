/* The xattrs of an inode in an EROFS image: the entry's own, and the marks that lead to its object. */
#ifndef VHS_EROFS_XATTRS_H
#define VHS_EROFS_XATTRS_H

#include "../base/bytes.h"

enum { EROFS_XATTRS_HEADER = 12 };

/* Sets `*size`, and writes that many bytes to the zeroed `out` unless it is NULL. `object` is a name, or
 * NULL. Returns NULL, or else the reason why an image cannot hold them. */
const char *erofs_xattrs(struct bytes blob, const uint8_t *object, uint8_t *out, uint32_t *size);

#endif
