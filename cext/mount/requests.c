#include "requests.h"

#include <linux/fuse.h>
#include <unistd.h>

enum { FOREVER = 1 << 30, PAGE = 4096, SECTOR = 512 };

static struct fuse_attr attributes_of(const struct objects *objects, uint64_t node,
                                      const struct entry *object) {
    if (!object) return (struct fuse_attr){.ino = node, .mode = S_IFDIR | 0500, .nlink = 1};
    uint64_t data = 0;
    for (uint32_t index = 0; index < object->extent_count; index++)
        data += table_extent(&objects->table, object->first_extent + index)->length;
    uint64_t pages = object->size <= PAGE ? 1 : (data + PAGE - 1) / PAGE;
    return (struct fuse_attr){.ino = node,
                              .size = object->size,
                              .blocks = pages * (PAGE / SECTOR),
                              .mode = S_IFREG | 0500,
                              .nlink = 1};
}

static struct fuse_entry_out entry_of(const struct objects *objects, const struct entry *object) {
    return (struct fuse_entry_out){.nodeid = object->link_group,
                                   .entry_valid = FOREVER,
                                   .attr_valid = FOREVER,
                                   .attr = attributes_of(objects, object->link_group, object)};
}

static bool list(const struct objects *objects, struct bytes body, uint8_t *out, size_t *length) {
    struct fuse_read_in wanted;
    if (body.length < sizeof wanted) return false;
    memcpy(&wanted, body.data, sizeof wanted);
    size_t room = LONGEST_REPLY - sizeof(struct fuse_out_header);
    if (wanted.size < room) room = wanted.size;
    uint32_t stop = wanted.offset >> 32;
    for (uint32_t index = wanted.offset; index < stop && index < table_count(&objects->table); index++) {
        const struct entry *object = table_entry(&objects->table, index);
        struct fuse_entry_out entry = entry_of(objects, object);
        struct fuse_dirent item = {.ino = entry.nodeid,
                                   .off = listing_offset(index + 1, stop),
                                   .namelen = OBJECT_NAME_SIZE,
                                   .type = S_IFREG >> 12};
        uint8_t *at = out + *length;
        if (*length + sizeof entry + sizeof item + OBJECT_NAME_SIZE > room) break;
        at = mempcpy(mempcpy(at, &entry, sizeof entry), &item, sizeof item);
        *length = (uint8_t *)mempcpy(at, entry_target(&objects->table, object).data, OBJECT_NAME_SIZE) - out;
    }
    return true;
}

static bool look_up(const struct objects *objects, struct bytes body, uint8_t *out, size_t *length) {
    struct bytes name = bytes_of(body.data, strnlen((const char *)body.data, body.length));
    if (!is_object_name(name)) return false;
    uint64_t node = objects_node(objects, name.data);
    const struct entry *object = objects_find(objects, node);
    if (!object || !bytes_equal(entry_target(&objects->table, object), name)) return false;
    struct fuse_entry_out entry = entry_of(objects, object);
    memcpy(out, &entry, *length = sizeof entry);
    return true;
}

static bool get_attributes(const struct objects *objects, uint64_t node, uint8_t *out, size_t *length) {
    const struct entry *object = objects_find(objects, node);
    if (!object && node != FUSE_ROOT_ID) return false;
    struct fuse_attr_out attributes = {.attr_valid = FOREVER, .attr = attributes_of(objects, node, object)};
    memcpy(out, &attributes, *length = sizeof attributes);
    return true;
}

static bool read_object(struct objects *objects, uint64_t node, struct bytes body, uint8_t *out,
                        size_t *length) {
    const struct entry *object = objects_find(objects, node);
    struct fuse_read_in wanted;
    if (!object || body.length < sizeof wanted) return false;
    memcpy(&wanted, body.data, sizeof wanted);
    if (wanted.size > LONGEST_REPLY - sizeof(struct fuse_out_header)) return false;
    uint64_t start = wanted.offset < object->size ? wanted.offset : object->size;
    *length = wanted.size < object->size - start ? wanted.size : object->size - start;
    return objects_read(objects, object, start, start + *length, out);
}

/* Returns 0, or the errno to reply with. */
static int seek(const struct objects *objects, const struct entry *object, struct fuse_lseek_in wanted,
                struct fuse_lseek_out *found) {
    found->offset = wanted.offset;
    if (wanted.offset >= object->size) return ENXIO;
    uint32_t end = object->first_extent + object->extent_count;
    for (uint32_t index = table_seek(&objects->table, object, wanted.offset); index < end; index++) {
        const struct extent *extent = table_extent(&objects->table, index);
        bool is_in_hole = extent->offset > found->offset;
        if (wanted.whence == SEEK_DATA && is_in_hole) found->offset = extent->offset;
        if (wanted.whence == SEEK_DATA || is_in_hole) return 0;
        found->offset = extent->offset + extent->length;
    }
    return wanted.whence == SEEK_DATA ? ENXIO : 0;
}

static bool seek_object(const struct objects *objects, uint64_t node, struct bytes body, uint8_t *out,
                        size_t *length, int *error) {
    const struct entry *object = objects_find(objects, node);
    struct fuse_lseek_in wanted;
    struct fuse_lseek_out found;
    if (!object || body.length < sizeof wanted) return false;
    memcpy(&wanted, body.data, sizeof wanted);
    if (!(*error = seek(objects, object, wanted, &found))) memcpy(out, &found, *length = sizeof found);
    return true;
}

bool request_answer(struct objects *objects, struct bytes request, uint8_t reply[LONGEST_REPLY],
                    size_t *length) {
    struct fuse_in_header in;
    if (request.length < sizeof in) return false;
    memcpy(&in, request.data, sizeof in);
    *length = 0;
    if (in.opcode == FUSE_FORGET || in.opcode == FUSE_BATCH_FORGET) return true;

    struct bytes body = bytes_of(request.data + sizeof in, request.length - sizeof in);
    uint8_t *out = reply + sizeof(struct fuse_out_header);
    int error = 0;
    pthread_rwlock_rdlock(&objects->lock);
    bool done = in.opcode == FUSE_READ          ? read_object(objects, in.nodeid, body, out, length)
                : in.opcode == FUSE_LOOKUP      ? look_up(objects, body, out, length)
                : in.opcode == FUSE_READDIRPLUS ? list(objects, body, out, length)
                : in.opcode == FUSE_GETATTR     ? get_attributes(objects, in.nodeid, out, length)
                : in.opcode == FUSE_LSEEK       ? seek_object(objects, in.nodeid, body, out, length, &error)
                                                : false;
    pthread_rwlock_unlock(&objects->lock);
    struct fuse_out_header header = {.len = *length += sizeof header, .error = -error, .unique = in.unique};
    memcpy(reply, &header, sizeof header);
    return done;
}

int requests_serve(struct objects *objects, int device, uint8_t *buffer, size_t size) {
    for (;;) {
        ssize_t got = read(device, buffer, size);
        if (got < 0 && errno == EINTR) continue;
        if (got <= 0) return got ? errno : ENODEV;
        size_t length;
        if (got > REQUEST_ROOM ||
            !request_answer(objects, bytes_of(buffer, got), buffer + REQUEST_ROOM, &length))
            return 0;
        /* A write fails only if the reader was killed, or the file system has been unmounted. */
        if (length && write(device, buffer + REQUEST_ROOM, length) < 0) continue;
    }
}
