/* The nodes of BLAKE3's trees, which the hasher hands to the vector code. */
#ifndef VHS_HASH_NODE_H
#define VHS_HASH_NODE_H

#include "hasher.h"

enum { HASH_BLOCK = 64, HASH_LEAF = 1024, HASH_VALUE = 32, MOST_LANES = 16 };
enum { LEAF_START = 1, LEAF_END = 2, PARENT = 4, ROOT = 8, KEYED = 16 };

/* The initial values of SHA-256, which BLAKE3 borrows. */
static const uint32_t HASH_START[8] = {0x6A09E667, 0xBB67AE85, 0x3C6EF372, 0xA54FF53A,
                                       0x510E527F, 0x9B05688C, 0x1F83D9AB, 0x5BE0CD19};

/* A node of a hash tree: a leaf of up to HASH_LEAF bytes, or a parent, whose input is two values. */
struct hash_node {
    const uint8_t *input;
    uint8_t *value; /* Written only once every input of the call has been read. */
    uint32_t length, counter;
    uint32_t first_flags, last_flags; /* Of its first and its last block. */
};

/* Each compresses from one node to as many as its name says. */
void compress_4(const struct hasher *hasher, const struct hash_node *nodes, unsigned count);
void compress_8(const struct hasher *hasher, const struct hash_node *nodes, unsigned count);
void compress_16(const struct hasher *hasher, const struct hash_node *nodes, unsigned count);

#endif
