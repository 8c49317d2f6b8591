/* Borrowed byte strings, with their comparison, their hash and the little-endian integers in them. */
#ifndef VHS_BYTES_H
#define VHS_BYTES_H

#include <endian.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct bytes {
    const uint8_t *data;
    size_t length;
};

static inline struct bytes bytes_of(const void *data, size_t length) {
    return (struct bytes){data ? data : "", length};
}

static inline int bytes_compare(struct bytes a, struct bytes b) {
    int order = memcmp(a.data, b.data, a.length < b.length ? a.length : b.length);
    return order ? order : (a.length > b.length) - (a.length < b.length);
}

static inline bool bytes_equal(struct bytes a, struct bytes b) {
    return a.length == b.length && !memcmp(a.data, b.data, a.length);
}

static inline bool bytes_start_with(struct bytes text, struct bytes prefix) {
    return text.length >= prefix.length && !memcmp(text.data, prefix.data, prefix.length);
}

static inline uint32_t load_u32(const void *data) {
    uint32_t value;
    memcpy(&value, data, sizeof value);
    return le32toh(value);
}

static inline uint64_t load_u64(const void *data) {
    uint64_t value;
    memcpy(&value, data, sizeof value);
    return le64toh(value);
}

static inline void store_u32(void *data, uint32_t value) {
    value = htole32(value);
    memcpy(data, &value, sizeof value);
}

static inline void store_u64(void *data, uint64_t value) {
    value = htole64(value);
    memcpy(data, &value, sizeof value);
}

/* A bijection that spreads every input bit over the word. It decides page cuts, so it is frozen. */
static inline uint64_t mix(uint64_t value) {
    value = (value ^ (value >> 32)) * 0x9e3779b97f4a7c15u;
    value = (value ^ (value >> 29)) * 0x9e3779b97f4a7c15u;
    return value ^ (value >> 32);
}

/* A hash that is not cryptographic: for page cuts, link groups and cache records. */
static inline uint64_t bytes_hash(struct bytes text) {
    uint64_t hash = mix(text.length + 1);
    size_t at = 0;
    for (; at + 8 <= text.length; at += 8) hash = mix(hash ^ load_u64(text.data + at));
    uint8_t tail[8] = {0};
    memcpy(tail, text.data + at, text.length - at);
    return mix(hash ^ load_u64(tail));
}

#endif
