/* Extended attributes as one canonical blob, and as they are on an inode.
 *
 * A blob is, for each attribute in byte order of names: the name, a NUL, a 32-bit length and the value.
 */
#ifndef VHS_XATTRS_H
#define VHS_XATTRS_H

#include "../base/array.h"
#include "../base/bytes.h"

#define XATTR_ACCESS_ACL "system.posix_acl_access"
#define XATTR_DEFAULT_ACL "system.posix_acl_default"

struct xattr {
    const char *name;
    struct bytes value;
};

/* Takes the first attribute off `blob`. Returns false at its end, or where it is malformed. */
bool xattrs_next(struct bytes *blob, struct xattr *xattr);
bool xattrs_are_valid(struct bytes blob);

/* An open inode, borrowed. Symlinks and devices can only be held by O_PATH descriptors, which the f*
 * calls refuse, so those go through their /proc name, which leads to that very inode. */
struct inode {
    int fd;
    char path[32]; /* Empty where `fd` will do. */
};

struct inode inode_of(int fd, bool path_only);

/* These return 0 or an errno. A file system without xattrs reads as having none. */
int xattrs_read(const struct inode *inode, struct array *blob);
/* Turns `present` into `wanted`. Carries on past failures, and returns the gravest. */
int xattrs_write(const struct inode *inode, struct bytes present, struct bytes wanted);

/* Whether an errno means that this user or file system cannot hold some piece of metadata. */
bool is_refusal(int error);

#endif
