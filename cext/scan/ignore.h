/* Patterns in gitignore syntax. Parsed rules never change, so threads share them freely. */
#ifndef VHS_IGNORE_H
#define VHS_IGNORE_H

#include "../base/array.h"
#include "../base/bytes.h"

struct rules {
    const struct rules *outer; /* Borrowed: asked about paths that nothing here matches. */
    size_t base_length;        /* The part of a path that leads to these rules' directory, slash included. */
    struct array text, patterns;
};

enum verdict { VERDICT_NONE, VERDICT_IGNORED, VERDICT_INCLUDED };

/* Rewrites the lines that spell a path with "./" or "//", and so match nothing, as plain patterns. */
void rules_respell(struct array *text);
/* Parses the lines of `text` into zeroed `rules`. Returns false when out of memory. */
bool rules_parse(struct rules *rules, struct bytes text);
/* Judges `path` itself; the caller does not descend into ignored directories. `rules` may be NULL. */
enum verdict rules_judge(const struct rules *rules, struct bytes path, bool is_directory);
void rules_free(struct rules *rules);

#endif
