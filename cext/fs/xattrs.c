#include "xattrs.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

bool xattrs_next(struct bytes *blob, struct xattr *xattr) {
    const uint8_t *end = blob->data + blob->length, *stop = memchr(blob->data, 0, blob->length);
    if (!stop || end - stop < 5 || load_u32(stop + 1) > (size_t)(end - stop - 5)) return false;
    xattr->name = (const char *)blob->data;
    xattr->value = bytes_of(stop + 5, load_u32(stop + 1));
    *blob = bytes_of(stop + 5 + xattr->value.length, end - stop - 5 - xattr->value.length);
    return true;
}

bool xattrs_are_valid(struct bytes blob) {
    const char *previous = "";
    for (struct xattr xattr; xattrs_next(&blob, &xattr); previous = xattr.name)
        if (strcmp(previous, xattr.name) >= 0 || strlen(xattr.name) > XATTR_NAME_MAX ||
            xattr.value.length > XATTR_SIZE_MAX)
            return false;
    return blob.length == 0;
}

struct inode inode_of(int fd, bool path_only) {
    struct inode inode = {.fd = fd};
    if (path_only) snprintf(inode.path, sizeof inode.path, "/proc/self/fd/%d", fd);
    return inode;
}

bool is_refusal(int error) {
    return error == EPERM || error == EACCES || error == EOPNOTSUPP || error == EINVAL;
}

static ssize_t list_names(const struct inode *inode, char *names, size_t size) {
    return inode->path[0] ? listxattr(inode->path, names, size) : flistxattr(inode->fd, names, size);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static int append_attribute(const struct inode *inode, const char *name, struct array *blob) {
    size_t name_size = strlen(name) + 1;
    if (!array_reserve(blob, name_size + 4 + XATTR_SIZE_MAX)) return ENOMEM;
    uint8_t *value = blob->data + blob->size + name_size + 4;
    ssize_t length = -1;
    errno = ERANGE;
    /* The kernel zeroes a buffer of the size that it is offered, so try a small one first. */
    for (size_t size = 256; length < 0 && errno == ERANGE && size <= XATTR_SIZE_MAX; size *= 16)
        length = inode->path[0] ? getxattr(inode->path, name, value, size)
                                : fgetxattr(inode->fd, name, value, size);
    if (length < 0) return errno == ENODATA ? 0 : errno;
    memcpy(blob->data + blob->size, name, name_size);
    store_u32(value - 4, length);
    blob->size += name_size + 4 + length;
    return 0;
}

int xattrs_read(const struct inode *inode, struct array *blob) {
    blob->size = 0;
    ssize_t size = list_names(inode, NULL, 0);
    if (size <= 0) return size == 0 || errno == EOPNOTSUPP ? 0 : errno;
    char *names = malloc(XATTR_LIST_MAX);
    if (!names) return ENOMEM;
    size = list_names(inode, names, XATTR_LIST_MAX);
    int error = size < 0 ? errno : 0;
    struct array sorted = {0};
    for (char *name = names; !error && name < names + size; name += strlen(name) + 1)
        if (!array_append(&sorted, &name, sizeof name)) error = ENOMEM;
    size_t count = ARRAY_COUNT(sorted, char *);
    if (count) qsort(sorted.data, count, sizeof(char *), compare_names);
    for (size_t index = 0; !error && index < count; index++)
        error = append_attribute(inode, ARRAY_ITEMS(sorted, char *)[index], blob);
    array_free(&sorted);
    free(names);
    return error;
}

static bool find(struct bytes blob, const char *name, struct xattr *found) {
    while (xattrs_next(&blob, found))
        if (!strcmp(found->name, name)) return true;
    return false;
}

/* ext4 says ENOSPC when an inode's attributes outgrow one block, however much room the disk has. */
static bool is_too_large(const struct inode *inode, int error) {
    if (error != ENOSPC) return error == E2BIG || error == ERANGE;
    struct statvfs disk;
    return !fstatvfs(inode->fd, &disk) && disk.f_bavail * disk.f_frsize > 16 * XATTR_SIZE_MAX &&
           disk.f_favail;
}

static int set_attribute(const struct inode *inode, struct bytes present, const struct xattr *xattr) {
    struct xattr old;
    struct bytes value = xattr->value;
    if (find(present, xattr->name, &old) && bytes_equal(old.value, value)) return 0;
    int result = inode->path[0] ? setxattr(inode->path, xattr->name, value.data, value.length, 0)
                                : fsetxattr(inode->fd, xattr->name, value.data, value.length, 0);
    int error = result ? errno : 0;
    return is_too_large(inode, error) ? EOPNOTSUPP : error;
}

static int graver(int kept, int error) { return error && (!kept || is_refusal(kept)) ? error : kept; }

/* Overlayfs refuses to change the ACL of an entry that lies in an EROFS layer. Setting its atime copies it
 * up. */
static void make_acls_writable(const struct inode *inode, struct bytes present, struct bytes wanted) {
    static const struct timespec atime_only[2] = {{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}};
    struct xattr found;
    if (!find(present, XATTR_ACCESS_ACL, &found) && !find(present, XATTR_DEFAULT_ACL, &found) &&
        !find(wanted, XATTR_ACCESS_ACL, &found) && !find(wanted, XATTR_DEFAULT_ACL, &found))
        return;
    if (inode->path[0])
        utimensat(AT_FDCWD, inode->path, atime_only, 0);
    else
        futimens(inode->fd, atime_only);
}

int xattrs_write(const struct inode *inode, struct bytes present, struct bytes wanted) {
    if (!bytes_equal(present, wanted)) make_acls_writable(inode, present, wanted);
    int error = 0;
    struct xattr xattr, other;
    for (struct bytes rest = present; xattrs_next(&rest, &xattr);) {
        if (find(wanted, xattr.name, &other)) continue;
        int result =
            inode->path[0] ? removexattr(inode->path, xattr.name) : fremovexattr(inode->fd, xattr.name);
        if (result && errno != ENODATA) error = graver(error, errno);
    }
    /* The access ACL goes last: it sets the mode, which may take away the right to set the others. */
    for (struct bytes rest = wanted; xattrs_next(&rest, &xattr);)
        if (strcmp(xattr.name, XATTR_ACCESS_ACL))
            error = graver(error, set_attribute(inode, present, &xattr));
    if (find(wanted, XATTR_ACCESS_ACL, &xattr)) error = graver(error, set_attribute(inode, present, &xattr));
    return error;
}
