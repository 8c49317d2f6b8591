#include "patch.h"

#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { MAPPED_AT_ONCE = 256 };

bool ranges_are_valid(struct bytes ranges) {
    uint64_t end = 0;
    for (size_t index = 0; index < ranges_count(ranges); index++) {
        struct range range = ranges_at(ranges, index);
        if (range.start < end || range.end <= range.start || range.end > INT64_MAX) return false;
        end = range.end;
    }
    return ranges.length % sizeof(struct range) == 0;
}

int ranges_of_data(int fd, struct array *ranges) {
    for (off_t end = 0;;) {
        off_t start = lseek(fd, end, SEEK_DATA);
        if (start < 0 || (end = lseek(fd, start, SEEK_HOLE)) < 0) return errno == ENXIO ? 0 : errno;
        struct range range = {start, end};
        if (end > start && !array_append(ranges, &range, sizeof range)) return ENOMEM;
    }
}

static bool maps_unwritten(int fd, uint64_t size, uint32_t flags) {
    _Alignas(struct fiemap)
        uint8_t room[sizeof(struct fiemap) + MAPPED_AT_ONCE * sizeof(struct fiemap_extent)];
    struct fiemap *map = (struct fiemap *)room;
    for (uint64_t at = 0; at < size; flags = 0) {
        *map = (struct fiemap){
            .fm_start = at, .fm_length = size - at, .fm_flags = flags, .fm_extent_count = MAPPED_AT_ONCE};
        if (ioctl(fd, FS_IOC_FIEMAP, map) || !map->fm_mapped_extents) break;
        for (uint32_t index = 0; index < map->fm_mapped_extents; index++) {
            const struct fiemap_extent *extent = map->fm_extents + index;
            if (extent->fe_flags & FIEMAP_EXTENT_UNWRITTEN) return true;
            at = extent->fe_logical + extent->fe_length;
        }
    }
    return false;
}

bool has_unwritten_blocks(int fd, uint64_t size) {
    /* Data on its way to the disk looks the same, so it takes a flush to be sure. */
    return maps_unwritten(fd, size, 0) && maps_unwritten(fd, size, FIEMAP_FLAG_SYNC);
}

/* Adds the part [start, end) of an extent of `from`. */
static bool add_slice(struct table *table, const struct table *from, struct extent extent, uint64_t start,
                      uint64_t end) {
    extent.skip += start - extent.offset;
    extent.offset = start;
    extent.length = end - start;
    extent.frame = table_add_frame(table, table_frame(from, extent.frame));
    return extent.frame != NO_INDEX && table_add_extent(table, &extent);
}

/* Adds the extents of `over` from `*next` on that start before `offset`. */
static bool catch_up(struct table *table, struct version over, uint32_t *next, uint64_t offset) {
    for (; *next < over.entry->extent_count; ++*next) {
        struct extent extent = *table_extent(over.table, over.entry->first_extent + *next);
        if (extent.offset >= offset) break;
        if (!add_slice(table, over.table, extent, extent.offset, extent.offset + extent.length)) return false;
    }
    return true;
}

bool patch_lay(struct table *table, struct version under, struct version over, struct bytes ranges) {
    size_t next_range = 0, count = ranges_count(ranges);
    uint32_t next_over = 0;
    uint64_t size = table_entry(table, table_count(table) - 1)->size;
    for (uint32_t index = 0; index < under.entry->extent_count; index++) {
        struct extent extent = *table_extent(under.table, under.entry->first_extent + index);
        uint64_t end = extent.offset + extent.length < size ? extent.offset + extent.length : size;
        for (uint64_t at = extent.offset; at < end;) {
            while (next_range < count && ranges_at(ranges, next_range).end <= at) next_range++;
            struct range written =
                next_range < count ? ranges_at(ranges, next_range) : (struct range){end, end};
            if (at < written.start &&
                !(catch_up(table, over, &next_over, at) &&
                  add_slice(table, under.table, extent, at, written.start < end ? written.start : end)))
                return false;
            at = written.end;
        }
    }
    return catch_up(table, over, &next_over, UINT64_MAX);
}
