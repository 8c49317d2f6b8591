#include "erofs_xattrs.h"

#include "../fs/xattrs.h"
#include "object_name.h"

#define OVERLAY "overlay."

enum {
    TRUSTED = 4,
    LONGEST_NAME = 255,
    LONGEST_VALUE = 0xffff,
    MOST_BYTES = EROFS_XATTRS_HEADER + 0xfffe * 4
};

/* By the number that stands for each. Those with no dot at the end are whole names. */
static const char *const PREFIXES[] = {[1] = "user.",
                                       [2] = XATTR_ACCESS_ACL,
                                       [3] = XATTR_DEFAULT_ACL,
                                       [TRUSTED] = "trusted.",
                                       [6] = "security."};

static uint8_t prefix_of(const char *name) {
    for (uint8_t number = 0; number < sizeof PREFIXES / sizeof *PREFIXES; number++) {
        size_t length = PREFIXES[number] ? strlen(PREFIXES[number]) : 0;
        if (length && !strncmp(name, PREFIXES[number], length) && (name[length - 1] == '.') == !!name[length])
            return number;
    }
    return 0;
}

/* Adds the xattr whose name is a prefix, then `middle` and `rest`. Returns the new size. */
static size_t add(uint8_t *out, size_t at, uint8_t prefix, const char *middle, const char *rest,
                  struct bytes value) {
    size_t length = strlen(middle) + strlen(rest);
    if (out) {
        store_u32(out + at, length | prefix << 8 | value.length << 16);
        uint8_t *end = mempcpy(mempcpy(out + at + 4, middle, strlen(middle)), rest, strlen(rest));
        memcpy(end, value.data, value.length);
    }
    return at + 4 + (length + value.length + 3) / 4 * 4;
}

const char *erofs_xattrs(struct bytes blob, const uint8_t *object, uint8_t *out, uint32_t *size) {
    size_t at = EROFS_XATTRS_HEADER;
    if (object) {
        uint8_t path[1 + OBJECT_NAME_SIZE] = {'/'};
        memcpy(path + 1, object, OBJECT_NAME_SIZE);
        at = add(out, at, TRUSTED, OVERLAY, "metacopy", bytes_of(NULL, 0));
        at = add(out, at, TRUSTED, OVERLAY, "redirect", bytes_of(path, sizeof path));
    }
    for (struct xattr xattr; xattrs_next(&blob, &xattr);) {
        uint8_t prefix = prefix_of(xattr.name);
        if (!prefix) return "it has an xattr outside Linux's namespaces";
        const char *rest = xattr.name + strlen(PREFIXES[prefix]);
        /* Overlayfs shows such a name with one "overlay." less, and does not obey it. */
        const char *escape = prefix == TRUSTED && !strncmp(rest, OVERLAY, strlen(OVERLAY)) ? OVERLAY : "";
        if (strlen(xattr.name) + strlen(escape) > LONGEST_NAME) return "it has an xattr with too long a name";
        if (xattr.value.length > LONGEST_VALUE) return "it has an xattr of 64 KiB";
        at = add(out, at, prefix, escape, rest, xattr.value);
    }
    *size = at == EROFS_XATTRS_HEADER ? 0 : at;
    return at > MOST_BYTES ? "it has over 256 KiB of xattrs" : NULL;
}
