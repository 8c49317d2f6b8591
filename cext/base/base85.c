#include "base85.h"

enum { LINE_BYTES = 52 };

/* The letters also stand for the counts from 1 to 52. */
static const char DIGITS[] =
    "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

size_t base85_size(size_t length) {
    return (length + 3) / 4 * 5 + (length + LINE_BYTES - 1) / LINE_BYTES * 2;
}

void base85_lines(const uint8_t *data, size_t length, char *out) {
    for (size_t start = 0; start < length; start += LINE_BYTES) {
        size_t stop = length - start < LINE_BYTES ? length : start + LINE_BYTES;
        *out++ = DIGITS[9 + stop - start];
        for (size_t at = start; at < stop; at += 4, out += 5) {
            uint32_t word = 0;
            for (size_t each = at; each < at + 4; each++) word = word << 8 | (each < stop ? data[each] : 0);
            for (int digit = 4; digit >= 0; digit--, word /= 85) out[digit] = DIGITS[word % 85];
        }
        *out++ = '\n';
    }
}
