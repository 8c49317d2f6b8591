#include "marks.h"

#include "../fs/xattrs.h"

static bool is_mark(const struct xattr *xattr, const char *mark) {
    static const char prefix[] = "trusted.overlay.";
    return !strncmp(xattr->name, prefix, sizeof prefix - 1) && !strcmp(xattr->name + sizeof prefix - 1, mark);
}

struct marks marks_in(struct bytes xattrs) {
    struct marks marks = {.placing = MARKS_NONE};
    for (struct xattr xattr; xattrs_next(&xattrs, &xattr);) {
        if (is_mark(&xattr, "impure") || is_mark(&xattr, "origin") || is_mark(&xattr, "uuid")) continue;
        uint64_t hash = mix(bytes_hash(bytes_of(xattr.name, strlen(xattr.name)))) ^ bytes_hash(xattr.value);
        marks.lasting = mix(marks.lasting + hash);
        bool opaque = is_mark(&xattr, "opaque") && bytes_equal(xattr.value, bytes_of("y", 1));
        bool renamed = is_mark(&xattr, "redirect");
        if (opaque || renamed) marks.placing = mix(marks.placing + hash) | 2;
        marks.opaque |= opaque, marks.renamed |= renamed;
    }
    return marks;
}
