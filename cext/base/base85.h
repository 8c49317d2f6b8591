/* The lines in which a git patch holds binary data. */
#ifndef VHS_BASE85_H
#define VHS_BASE85_H

#include <stddef.h>
#include <stdint.h>

size_t base85_size(size_t length);
/* Writes `base85_size(length)` bytes: for each 52 of `data`, a letter for their count, their digits and a
 * newline. */
void base85_lines(const uint8_t *data, size_t length, char *out);

#endif
