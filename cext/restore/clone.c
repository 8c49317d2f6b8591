/* Clones: a new image starts as a reflink of a donor, a file that probably has most of the same bytes.
 *
 * A donor is never believed. It is compared with the wanted extents as a file in the target would be, and
 * whatever differs is written over the clone.
 */
#include <linux/fs.h>
#include <sys/ioctl.h>

#include "target.h"

static uint32_t fingerprint(const struct extent *extent) {
    return mix(load_u64(extent->id) + (extent->offset - extent->skip));
}

size_t image_sketch(const struct table *table, const struct entry *entry, uint32_t sketch[SKETCH_SIZE]) {
    size_t count = 0;
    for (uint32_t index = 0; index < entry->extent_count; index++) {
        array_shed_sometimes(index);
        uint32_t value = fingerprint(table_extent(table, entry->first_extent + index));
        size_t place = count;
        while (place && sketch[place - 1] > value) place--;
        if (place == SKETCH_SIZE || (place && sketch[place - 1] == value)) continue;
        count += count < SKETCH_SIZE;
        memmove(sketch + place + 1, sketch + place, (count - place - 1) * sizeof *sketch);
        sketch[place] = value;
    }
    return count;
}

static int64_t ctime_of(int fd) {
    struct statx status;
    struct node node;
    if (stat_at(fd, "", &status) || !S_ISREG(status.stx_mode)) return -1;
    node_set_stat(&node, &status);
    return node.ctime;
}

bool target_set_donor(struct target *target, uint32_t index, int fd) {
    struct donor donor = {index, fd, ctime_of(fd)};
    /* From here on, any change to the donor moves its ctime. */
    if (donor.ctime < 0 || !ctime_is_before(donor.ctime, file_clock_pass(donor.ctime)) ||
        !writers_are_absent(fd, TRUST_LEASE) || !array_append(&target->donors, &donor, sizeof donor))
        return false;
    /* All this was known of the file that it replaces. */
    const struct entry *entry = table_entry(target->wanted, index);
    struct slot *slot = target_slot(target, index);
    slot->same_data = slot->other_data = slot->vouched = false;
    memset(target->present.data + entry->first_extent, false, entry->extent_count);
    return slot->has_donor = true;
}

const struct donor *target_donor(const struct target *target, uint32_t index) {
    const struct donor *donor = ARRAY_ITEMS(target->donors, struct donor);
    while (donor->entry != index) donor++;
    return donor;
}

bool target_clone(struct target *target, uint32_t index, int fd) {
    const struct donor *donor = target_donor(target, index);
    return !ioctl(fd, FICLONE, donor->fd) && ctime_of(donor->fd) == donor->ctime;
}

uint64_t target_present_bytes(const struct target *target, uint32_t index, uint64_t *total) {
    const struct entry *entry = table_entry(target->wanted, index);
    uint64_t present = *total = 0;
    for (uint32_t at = entry->first_extent; at < entry->first_extent + entry->extent_count; at++) {
        array_shed_sometimes(at);
        *total += table_extent(target->wanted, at)->length;
        if (target->present.data[at]) present += table_extent(target->wanted, at)->length;
    }
    return present;
}
