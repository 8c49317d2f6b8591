#include "chunker.h"

/* FastCDC with normalised chunking: a cut is four times likelier past NORMAL_CHUNK than before it. */
enum { MIN_CHUNK = 32 << 10, NORMAL_CHUNK = 64 << 10 };
#define RARE_CUT ((uint64_t)1 << (64 - 16))
#define COMMON_CUT ((uint64_t)1 << (64 - 14))

bool is_zero(const uint8_t *data, size_t length) {
    /* Comparing the data with itself, shifted, borrows the C library's vector code. */
    return !length || (!data[0] && !memcmp(data, data + 1, length - 1));
}

/* The length of the chunk that starts at `data`, or 0 if it reaches past `length`. */
static size_t find_cut(const uint64_t *gear, const uint8_t *data, size_t length) {
    size_t end = length < MAX_CHUNK ? length : MAX_CHUNK, at = MIN_CHUNK;
    size_t normal = end < NORMAL_CHUNK ? end : NORMAL_CHUNK;
    uint64_t hash = 0;
#pragma GCC unroll 8
    for (; at < normal; at++)
        if ((hash = (hash << 1) + gear[data[at]]) < RARE_CUT) return at + 1;
#pragma GCC unroll 8
    for (; at < end; at++)
        if ((hash = (hash << 1) + gear[data[at]]) < COMMON_CUT) return at + 1;
    return end == MAX_CHUNK ? end : 0;
}

static void emit(const struct piece *piece, size_t at, size_t length, struct array *spans) {
    struct span span = {piece->offset + at, piece->start + at, length, piece->item};
    if (!is_zero(piece->buffer + span.start, length)) array_append(spans, &span, sizeof span);
}

/* Cuts [at, end), which has no block of zeros. Unless `complete`, more of the run may follow. */
static size_t cut_run(const struct chunker *chunker, const struct piece *piece, size_t at, size_t end,
                      bool complete, struct array *spans) {
    while (at < end) {
        size_t length = find_cut(chunker->gear, piece->buffer + piece->start + at, end - at);
        if (!length && !complete) break;
        if (!length) length = end - at;
        emit(piece, at, length, spans);
        at += length;
    }
    return at;
}

size_t chunker_cut(const struct chunker *chunker, const struct piece *piece, struct array *spans) {
    size_t length = piece->length;
    if (!piece->aligned && piece->offset == 0 && piece->last && length <= MAX_CHUNK) {
        emit(piece, 0, length, spans);
        return length;
    }
    size_t run = 0;
    for (size_t at = -piece->offset % CHUNK_BLOCK; at < length; at += CHUNK_BLOCK) {
        size_t block = length - at < CHUNK_BLOCK ? length - at : CHUNK_BLOCK;
        if (piece->aligned)
            emit(piece, at, block, spans);
        else if (is_zero(piece->buffer + piece->start + at, block))
            cut_run(chunker, piece, run, at, true, spans);
        else
            continue;
        run = at + block;
    }
    return cut_run(chunker, piece, run, length, piece->last, spans);
}
