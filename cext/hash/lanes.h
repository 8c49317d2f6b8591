/* The BLAKE3 compression function, with one node in each lane of a vector.
 *
 * Included once for each width, after defining LANES, COMPRESS (the function's name), INSTRUCTIONS (its
 * attributes) and EACH_LANE(f, x), which lists f(0, x) to f(LANES - 1, x).
 */
#include "node.h"

typedef uint32_t words __attribute__((vector_size(4 * LANES)));

#define INLINE static inline __attribute__((always_inline)) INSTRUCTIONS
#define UNROLLED _Pragma("GCC unroll 16")
#ifdef __clang__
#define SHUFFLE(type, a, b, ...) __builtin_shufflevector((type)(a), (type)(b), __VA_ARGS__)
#else
#define SHUFFLE(type, a, b, ...) __builtin_shuffle((type)(a), (type)(b), (type){__VA_ARGS__})
#endif

#define UPPER_ROW(lane, side) ((lane) & (side) ? LANES + (lane) - (side) : (lane))
#define LOWER_ROW(lane, side) ((lane) & (side) ? LANES + (lane) : (lane) + (side))
/* In each square of twice this side, exchanges the two quarters that lie off the diagonal. */
#define EXCHANGE_QUARTERS(rows, side)                                                  \
    UNROLLED for (int row = 0; row < LANES; row++) {                                   \
        if (row & (side)) continue;                                                    \
        words upper = rows[row], lower = rows[row + (side)];                           \
        rows[row] = SHUFFLE(words, upper, lower, EACH_LANE(UPPER_ROW, side));          \
        rows[row + (side)] = SHUFFLE(words, upper, lower, EACH_LANE(LOWER_ROW, side)); \
    }

INLINE void transpose(words *rows){EXCHANGE_QUARTERS(rows, 1) EXCHANGE_QUARTERS(rows, 2)
#if LANES > 4
                                       EXCHANGE_QUARTERS(rows, 4)
#endif
#if LANES > 8
                                           EXCHANGE_QUARTERS(rows, 8)
#endif
}

INLINE words little_endian(words value) {
#if __BYTE_ORDER == __BIG_ENDIAN
    for (int lane = 0; lane < LANES; lane++) value[lane] = htole32(value[lane]);
#endif
    return value;
}

INLINE words rotate(words value, int bits) {
#if LANES == 8 /* AVX2 has no rotation, but one by whole bytes is a single shuffle. */
    typedef uint8_t octets __attribute__((vector_size(4 * LANES)));
#define TURNED(lane, by) \
    4 * lane + by, 4 * lane + (by + 1) % 4, 4 * lane + (by + 2) % 4, 4 * lane + (by + 3) % 4
    if (bits == 8) return (words)SHUFFLE(octets, value, value, EACH_LANE(TURNED, 1));
    if (bits == 16) return (words)SHUFFLE(octets, value, value, EACH_LANE(TURNED, 2));
#endif
    return value >> bits | value << (32 - bits);
}

/* Half of the function G, on all four columns of the state or on all four diagonals. Going step by step
 * across the four keeps independent instructions next to each other. */
INLINE void stir(words *state, bool diagonal, const words *message, const uint8_t *order, int far, int near) {
#define AT(row) state[4 * row + (column + diagonal * row) % 4]
#define COLUMNS UNROLLED for (int column = 0; column < 4; column++)
    COLUMNS AT(0) = AT(0) + message[order[2 * column]] + AT(1);
    COLUMNS AT(3) = rotate(AT(3) ^ AT(0), far);
    COLUMNS AT(2) += AT(3);
    COLUMNS AT(1) = rotate(AT(1) ^ AT(2), near);
}

INLINE void run_rounds(words *state, const words *message) {
    static const uint8_t orders[7][16] = {
        {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15},
        {2, 6, 3, 10, 7, 0, 4, 13, 1, 11, 12, 5, 9, 14, 15, 8},
        {3, 4, 10, 12, 13, 2, 7, 14, 6, 5, 9, 0, 11, 15, 8, 1},
        {10, 7, 12, 9, 14, 3, 13, 15, 4, 0, 11, 2, 5, 8, 1, 6},
        {12, 13, 9, 11, 15, 10, 14, 8, 7, 2, 5, 3, 0, 1, 6, 4},
        {9, 14, 11, 5, 8, 12, 15, 1, 13, 3, 0, 10, 2, 6, 4, 7},
        {11, 15, 5, 0, 1, 9, 8, 6, 14, 10, 2, 12, 3, 4, 7, 13},
    };
    UNROLLED for (int round = 0; round < 7; round++) {
        stir(state, false, message, orders[round], 16, 12);
        stir(state, false, message, orders[round] + 1, 8, 7);
        stir(state, true, message, orders[round] + 8, 16, 12);
        stir(state, true, message, orders[round] + 9, 8, 7);
    }
}

INLINE words choose(words mask, words yes, words no) { return (mask & yes) | (~mask & no); }

INSTRUCTIONS void COMPRESS(const struct hasher *hasher, const struct hash_node *nodes, unsigned count) {
    /* A lane reads its padded tail once its whole blocks are used up, and goes on reading it when idle. */
    uint8_t tails[LANES][HASH_BLOCK] = {0};
    const uint8_t *inputs[LANES];
    uint32_t whole[LANES], longest = 1;
    words lengths = {0}, counters = {0}, first_flags = {0}, last_flags = {0}, none = {0}, values[16] = {0};
    for (unsigned lane = 0; lane < LANES; lane++) {
        const struct hash_node *node = nodes + (lane < count ? lane : 0);
        inputs[lane] = node->input;
        whole[lane] = node->length & -HASH_BLOCK;
        if (node->length % HASH_BLOCK)
            memcpy(tails[lane], node->input + whole[lane], node->length % HASH_BLOCK);
        if (node->length > longest) longest = node->length;
        lengths[lane] = node->length, counters[lane] = node->counter;
        first_flags[lane] = node->first_flags, last_flags[lane] = node->last_flags;
    }
    UNROLLED for (int word = 0; word < 8; word++) values[word] = none + hasher->key[word];

    words active = ~none;
    for (uint32_t offset = 0; offset < longest; offset += HASH_BLOCK) {
        words message[16], state[16];
        UNROLLED for (int lane = 0; lane < LANES; lane++) {
            const uint8_t *block = offset < whole[lane] ? inputs[lane] + offset : tails[lane];
            /* The next call most likely reads what follows, in an order that the processor won't guess. */
            __builtin_prefetch((const void *)((uintptr_t)block + LANES * HASH_LEAF), 0, 2);
            UNROLLED for (int first = 0; first < 16; first += LANES) {
                words loaded;
                memcpy(&loaded, block + 4 * first, sizeof loaded);
                message[first + lane] = little_endian(loaded);
            }
        }
        UNROLLED for (int first = 0; first < 16; first += LANES) transpose(message + first);

        words last = (words)(lengths <= offset + HASH_BLOCK);
        UNROLLED for (int word = 0; word < 8; word++) state[word] = values[word];
        UNROLLED for (int word = 0; word < 4; word++) state[8 + word] = none + HASH_START[word];
        state[12] = counters;
        state[13] = none;
        state[14] = choose(last, lengths - offset, none + HASH_BLOCK);
        state[15] = first_flags | (last & last_flags) | hasher->flags;
        run_rounds(state, message);
        UNROLLED for (int word = 0; word < 8; word++) {
            values[word] = choose(active, state[word] ^ state[word + 8], values[word]);
        }
        active = ~last;
        first_flags = none;
    }

    UNROLLED for (int first = 0; first < 8; first += LANES) {
        transpose(values + first);
        for (unsigned lane = 0; lane < count; lane++) {
            words value = little_endian(values[first + lane]);
            memcpy(nodes[lane].value + 4 * first, &value, LANES < 8 ? sizeof value : HASH_VALUE);
        }
    }
}
