#include "beneath.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Spelled out so that the build does not need recent kernel headers. */
#ifndef SYS_openat2
#define SYS_openat2 437
#endif
enum { NO_MOUNTS = 0x01, NO_SYMLINKS = 0x04, ONLY_BENEATH = 0x08 };

/* Old kernels and some sandboxes lack openat2. Then each name is opened by itself. */
static _Atomic bool one_name_a_call;

static int open_steps(int from, const char *path, int flags) {
    flags |= O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    if (!strchr(path, '/') && one_name_a_call) return openat(from, path, flags);
    struct {
        uint64_t flags, mode, resolve;
    } how = {flags, 0, NO_MOUNTS | NO_SYMLINKS | ONLY_BENEATH};
    return syscall(SYS_openat2, from, path, &how, sizeof how);
}

int beneath_open(int root, struct bytes path, int flags) {
    if (!path.length) return openat(root, ".", flags | O_DIRECTORY | O_CLOEXEC);
    char steps[PATH_MAX];
    for (int from = root;;) {
        bool single = one_name_a_call;
        const uint8_t *stop = NULL;
        if (single)
            stop = memchr(path.data, '/', path.length);
        else if (path.length >= sizeof steps)
            stop = memrchr(path.data, '/', sizeof steps);
        size_t length = stop ? (size_t)(stop - path.data) : path.length;
        memcpy(steps, path.data, length);
        steps[length] = 0;
        int fd = open_steps(from, steps, stop ? O_PATH : flags), error = errno;
        if (fd < 0 && !single && (error == ENOSYS || error == EPERM)) {
            one_name_a_call = true;
            continue;
        }
        if (from != root) close(from);
        errno = error;
        if (fd < 0 || !stop) return fd;
        from = fd;
        path = bytes_of(stop + 1, path.length - length - 1);
    }
}

bool is_gone(int error) {
    return error == ENOENT || error == ENOTDIR || error == ELOOP || error == EXDEV || error == ESTALE;
}

int cursor_move(struct cursor *cursor, int root, struct bytes key) {
    struct bytes name = key.length ? key_name(key) : bytes_of(".", 1);
    memcpy(cursor->name, name.data, name.length);
    cursor->name[name.length] = 0;
    if (!key.length || !key_folder(key).length) return root;
    struct bytes folder = key_folder(key);
    if (cursor->open) {
        if (cursor->root == root && bytes_equal(bytes_of(cursor->folder.data, cursor->folder.size), folder))
            return cursor->fd;
        close(cursor->fd);
    }
    cursor->open = false;
    cursor->folder.size = 0;
    if (!array_append(&cursor->folder, folder.data, folder.length) || !key_to_path(folder, &cursor->path)) {
        errno = ENOMEM;
        return -1;
    }
    cursor->root = root;
    cursor->fd = beneath_open(root, bytes_of(cursor->path.data, cursor->path.size - 1), O_PATH);
    cursor->open = cursor->fd >= 0;
    return cursor->fd;
}

void cursor_close(struct cursor *cursor) {
    if (cursor->open) close(cursor->fd);
    cursor->open = false;
    array_free(&cursor->folder);
    array_free(&cursor->path);
}
