/* The shape of BLAKE3's trees. Chunks are taken a group at a time, and each level of all of the group's
 * trees is one stream of nodes. */
#include "node.h"

enum { LEAVES_A_GROUP = 1024 };
_Static_assert(MAX_CHUNK <= LEAVES_A_GROUP * HASH_LEAF, "a group must have room for any chunk");

struct hasher hasher_make(const uint8_t *key, unsigned lanes) {
    struct hasher hasher = {.flags = key ? KEYED : 0, .lanes = 4, .compress = compress_4};
    for (int word = 0; word < 8; word++) hasher.key[word] = key ? load_u32(key + 4 * word) : HASH_START[word];
#ifdef __x86_64__
    if (lanes >= 8 && __builtin_cpu_supports("avx2")) hasher.lanes = 8, hasher.compress = compress_8;
    if (lanes >= 16 && __builtin_cpu_supports("avx512f")) hasher.lanes = 16, hasher.compress = compress_16;
#else
    (void)lanes;
#endif
    return hasher;
}

struct queue {
    const struct hasher *hasher;
    struct hash_node nodes[MOST_LANES];
    unsigned count;
};

static void flush(struct queue *queue) {
    if (queue->count) queue->hasher->compress(queue->hasher, queue->nodes, queue->count);
    queue->count = 0;
}

static void push(struct queue *queue, struct hash_node node) {
    queue->nodes[queue->count++] = node;
    if (queue->count == queue->hasher->lanes) flush(queue);
}

/* A tree that is not finished. Each level overwrites the start of the one below. */
struct tree {
    uint8_t (*values)[HASH_VALUE];
    uint8_t *id;
    uint32_t width;
};

static void push_leaves(struct queue *queue, const struct tree *tree, const uint8_t *data, uint32_t length) {
    bool alone = tree->width == 1;
    for (uint32_t leaf = 0; leaf < tree->width; leaf++) {
        uint32_t rest = length - leaf * HASH_LEAF;
        push(queue, (struct hash_node){data + leaf * HASH_LEAF, alone ? tree->id : tree->values[leaf],
                                       rest < HASH_LEAF ? rest : HASH_LEAF, leaf, LEAF_START,
                                       LEAF_END | (alone ? ROOT : 0)});
    }
}

static void push_parents(struct queue *queue, const struct tree *tree) {
    bool top = tree->width == 2;
    for (uint32_t pair = 0; pair < tree->width / 2; pair++)
        push(queue, (struct hash_node){tree->values[2 * pair], top ? tree->id : tree->values[pair],
                                       HASH_BLOCK, 0, PARENT, top ? ROOT : 0});
}

/* Pairing from the left, and carrying an odd value up as it is, gives the tree that BLAKE3 specifies. */
static void finish_trees(struct queue *queue, struct tree *trees, size_t count) {
    while (count) {
        for (size_t index = 0; index < count; index++) push_parents(queue, trees + index);
        flush(queue);
        size_t unfinished = 0;
        for (size_t index = 0; index < count; index++) {
            struct tree tree = trees[index];
            if (tree.width % 2) memcpy(tree.values[tree.width / 2], tree.values[tree.width - 1], HASH_VALUE);
            tree.width = (tree.width + 1) / 2;
            if (tree.width > 1) trees[unfinished++] = tree;
        }
        count = unfinished;
    }
}

void hasher_run(const struct hasher *hasher, const uint8_t *data, const struct span *spans, size_t count,
                uint8_t *ids) {
    uint8_t values[LEAVES_A_GROUP][HASH_VALUE];
    struct tree trees[LEAVES_A_GROUP / 2];
    struct queue queue = {.hasher = hasher};
    for (size_t index = 0; index < count;) {
        size_t used = 0, tree_count = 0;
        for (; index < count; index++) {
            const struct span *span = spans + index;
            uint32_t width = span->length ? (span->length - 1) / HASH_LEAF + 1 : 1;
            if (used + width > LEAVES_A_GROUP) break;
            struct tree tree = {values + used, ids + index * CHUNK_ID_SIZE, width};
            push_leaves(&queue, &tree, data + span->start, span->length);
            if (width > 1) trees[tree_count++] = tree, used += width;
        }
        flush(&queue);
        finish_trees(&queue, trees, tree_count);
    }
}
