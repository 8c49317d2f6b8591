/* Path resolution beneath a directory, which never follows a symlink or crosses into a mount.
 *
 * Everything that vhs reads from a source or changes in a target is reached from here plus one name
 * opened with O_NOFOLLOW. No descriptor is held for the directories in between, so depth is free.
 */
#ifndef VHS_BENEATH_H
#define VHS_BENEATH_H

#include "../base/key.h"

/* Opens the directory at `path`, which is slash-separated, of any length, and empty for `root` itself.
 * `flags` is O_RDONLY or O_PATH. Returns a new descriptor, or -1 with errno set. */
int beneath_open(int root, struct bytes path, int flags);

/* Whether an errno from opening a path means that it is no longer what it was. */
bool is_gone(int error);

/* One thread's handle on the directory that it last worked in. A zeroed struct holds none. */
struct cursor {
    bool open;
    int root, fd;
    struct array folder, path;
    char name[MAX_NAME + 1];
};

/* Returns a borrowed descriptor for the directory that holds `key`, or -1 with errno set, and leaves
 * the key's own name in `cursor->name`. The top directory is "." within itself. */
int cursor_move(struct cursor *cursor, int root, struct bytes key);
void cursor_close(struct cursor *cursor);

#endif
