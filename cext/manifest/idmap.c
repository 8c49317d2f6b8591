#include "idmap.h"

#include <stdlib.h>

#include "../fs/xattrs.h"

/* An ACL is a 4-byte version, then entries of a 16-bit tag, 16-bit rights and a 32-bit ID. */
enum { ACL_HEADER = 4, ACL_ENTRY = 8, ACL_NAMED_USER = 2, ACL_NAMED_GROUP = 8 };
/* The third revision of a file capability ends with the ID of its namespace's root. */
enum { CAPABILITY_WITH_ROOT = 24 };

static uint32_t shift(uint32_t id, const struct id_range *ranges, size_t count) {
    for (const struct id_range *range = ranges; range < ranges + count; range++)
        if (id >= range->from && id - range->from < range->count) return id - range->from + range->to;
    return id;
}

static int compare_acl_entries(const void *a, const void *b) {
    const uint8_t *x = a, *y = b;
    if (x[0] != y[0]) return x[0] - y[0];
    return (load_u32(x + 4) > load_u32(y + 4)) - (load_u32(x + 4) < load_u32(y + 4));
}

static void shift_acl(uint8_t *acl, size_t length, const struct id_range *ranges, size_t count) {
    if (length < ACL_HEADER) return;
    size_t entries = (length - ACL_HEADER) / ACL_ENTRY;
    for (size_t index = 0; index < entries; index++) {
        uint8_t *entry = acl + ACL_HEADER + index * ACL_ENTRY;
        if (entry[0] == ACL_NAMED_USER || entry[0] == ACL_NAMED_GROUP)
            store_u32(entry + 4, shift(load_u32(entry + 4), ranges, count));
    }
    qsort(acl + ACL_HEADER, entries, ACL_ENTRY, compare_acl_entries);
}

void idmap_shift(struct table *table, const struct id_range *ranges, size_t count) {
    for (uint32_t index = 0; index < table_count(table); index++) {
        struct entry *entry = table_entry(table, index);
        entry->uid = shift(entry->uid, ranges, count);
        entry->gid = shift(entry->gid, ranges, count);
        struct xattr xattr;
        for (struct bytes blob = entry_xattrs(table, entry); xattrs_next(&blob, &xattr);) {
            uint8_t *value = (uint8_t *)xattr.value.data;
            if (!strcmp(xattr.name, XATTR_ACCESS_ACL) || !strcmp(xattr.name, XATTR_DEFAULT_ACL)) {
                shift_acl(value, xattr.value.length, ranges, count);
            } else if (!strcmp(xattr.name, "security.capability") &&
                       xattr.value.length == CAPABILITY_WITH_ROOT) {
                uint8_t *root = value + CAPABILITY_WITH_ROOT - 4;
                store_u32(root, shift(load_u32(root), ranges, count));
            }
        }
    }
}
