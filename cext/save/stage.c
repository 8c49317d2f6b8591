#include "stage.h"

#include "../chunk/batch.h"

enum { ENTRIES_AT_ONCE = 4096, PIECE = 256 << 10 };

#define PRESENT_OR_SWAPPED (3ull << 62)
#define OF_A_FILE (1ull << 61)

int stage_private_pages(int pagemap, uint64_t address, struct range shown, struct array *ranges) {
    uint64_t entries[ENTRIES_AT_ONCE], page = sysconf(_SC_PAGESIZE);
    for (uint64_t at = shown.start; at < shown.end;) {
        uint64_t count = (shown.end - at + page - 1) / page;
        size_t size = (count < ENTRIES_AT_ONCE ? count : ENTRIES_AT_ONCE) * sizeof *entries;
        ssize_t got = read_fully(pagemap, (uint8_t *)entries, size,
                                 (address + at - shown.start) / page * sizeof *entries);
        if (got != (ssize_t)size) return got < 0 ? errno : ENODATA;
        for (size_t index = 0; index < size / sizeof *entries; index++, at += page) {
            struct range range = {at, at + page < shown.end ? at + page : shown.end};
            if (entries[index] & PRESENT_OR_SWAPPED && !(entries[index] & OF_A_FILE) &&
                !array_append(ranges, &range, sizeof range))
                return ENOMEM;
        }
    }
    return 0;
}

static int copy_piece(int from, uint64_t shift, int to, uint64_t at, size_t length, uint8_t *buffer) {
    ssize_t got = read_fully(from, buffer, length, at + shift);
    if (got != (ssize_t)length) return got < 0 ? errno : ENODATA;
    for (size_t done = 0; done < length;) {
        ssize_t put = pwrite(to, buffer + done, length - done, at + done);
        if (put < 0 && errno != EINTR) return errno;
        if (put > 0) done += put;
    }
    return 0;
}

int stage_copy(int from, uint64_t shift, int to, struct bytes ranges) {
    uint8_t *buffer = malloc(PIECE);
    int error = buffer ? 0 : ENOMEM;
    for (size_t index = 0; !error && index < ranges_count(ranges);) {
        struct range run = ranges_at(ranges, index++);
        while (index < ranges_count(ranges) && ranges_at(ranges, index).start == run.end)
            run.end = ranges_at(ranges, index++).end;
        for (uint64_t at = run.start; !error && at < run.end; at += PIECE)
            error = copy_piece(from, shift, to, at, run.end - at < PIECE ? run.end - at : PIECE, buffer);
    }
    free(buffer);
    return error;
}
