#include "key.h"

bool name_is_valid(struct bytes text) {
    const uint8_t *name = text.data;
    size_t length = text.length;
    if (length == 0 || length > MAX_NAME || memchr(name, '/', length) || memchr(name, 0, length))
        return false;
    return name[0] != '.' || (length > 1 && (name[1] != '.' || length > 2));
}

bool key_is_valid(struct bytes key) { return key_is_valid_after(key, 0); }

bool key_is_valid_after(struct bytes key, size_t shared) {
    if (key.length == 0) return true;
    if (key.length > MAX_KEY) return false;
    /* Go back to just after a folder's name, which a NUL ends. A second NUL would end all folders. */
    while (shared && (shared < 2 || key.data[shared - 1] || !key.data[shared - 2])) shared--;
    const uint8_t *at = key.data + shared, *end = key.data + key.length;
    while (at < end && *at) {
        const uint8_t *stop = memchr(at, 0, end - at);
        if (!stop || !name_is_valid(bytes_of(at, stop - at))) return false;
        at = stop + 1;
    }
    return at < end && name_is_valid(bytes_of(at + 1, end - at - 1));
}

struct bytes key_name(struct bytes key) {
    const uint8_t *name = (const uint8_t *)memrchr(key.data, 0, key.length) + 1;
    return bytes_of(name, key.data + key.length - name);
}

struct bytes key_folder(struct bytes key) {
    return bytes_of(key.data, key.length - key_name(key).length - 1);
}

bool key_ends_with(struct bytes key, struct bytes ending) {
    if (!ending.length || ending.length > key.length) return !ending.length;
    size_t start = key.length - ending.length;
    /* Most keys fail the first test, which spares the call. */
    return key.data[start] == ending.data[0] && (!start || !key.data[start - 1]) &&
           !memcmp(key.data + start, ending.data, ending.length);
}

bool key_to_path(struct bytes key, struct array *path) {
    path->size = 0;
    if (!array_reserve(path, key.length + 1)) return false;
    for (size_t at = 0; at < key.length; at++) {
        if (key.data[at])
            path->data[path->size++] = key.data[at];
        else if (at && key.data[at - 1])
            path->data[path->size++] = '/';
    }
    path->data[path->size] = 0;
    return true;
}

bool fail_at_key(struct failure *failure, int code, const char *what, struct bytes key) {
    struct array path = {0};
    key_to_path(key, &path);
    fail_at(failure, code, what, path.data, path.size);
    array_free(&path);
    return false;
}
