/* Manifest keys. The key of `a/b/c` is "a\0b\0\0c", of `c` is "\0c", and of the top directory is "".
 *
 * In plain byte order a directory's children are then adjacent, its whole subtree is too, and it comes
 * before both.
 */
#ifndef VHS_KEY_H
#define VHS_KEY_H

#include "array.h"
#include "bytes.h"
#include "failure.h"

enum { MAX_NAME = 255, MAX_KEY = 512 << 10 };

bool name_is_valid(struct bytes name);
bool key_is_valid(struct bytes key);
/* The same, but quicker, given that its first `shared` bytes are those of a valid key. */
bool key_is_valid_after(struct bytes key, size_t shared);

/* The two parts of any valid key but the top directory's. The folder of "a\0b\0\0c" is "a\0b\0". */
struct bytes key_name(struct bytes key);
struct bytes key_folder(struct bytes key);

/* Whether the last names of `key`'s path are those of `ending`'s. Both are valid keys. */
bool key_ends_with(struct bytes key, struct bytes ending);

/* Replaces `path` with the key's slash-separated path, followed by a NUL that its size leaves out. */
bool key_to_path(struct bytes key, struct array *path);
bool fail_at_key(struct failure *failure, int code, const char *what, struct bytes key);

#endif
