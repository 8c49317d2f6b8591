#include "ignore.h"

#define BYTE_ORDER_MARK bytes_of("\xef\xbb\xbf", 3)

struct pattern {
    struct bytes glob;
    bool negated, directories_only;
    bool anchored; /* Matched against the whole path instead of its last name. */
};

static bool in_class(struct bytes name, uint8_t c, bool *known) {
    /* Pairs of first and last characters. These are ASCII whatever the locale, as in git. */
    static const struct {
        const char *name, *ranges;
    } classes[] = {
        {"alnum", "09AZaz"}, {"alpha", "AZaz"},       {"blank", "\t\t  "},  {"cntrl", "\x01\x1f\x7f\x7f"},
        {"digit", "09"},     {"graph", "!~"},         {"lower", "az"},      {"print", " ~"},
        {"upper", "AZ"},     {"space", "\t\n\r\r  "}, {"xdigit", "09AFaf"}, {"punct", "!/:@[`{~"},
    };
    for (size_t index = 0; index < sizeof classes / sizeof *classes; index++) {
        if (!bytes_equal(name, bytes_of(classes[index].name, strlen(classes[index].name)))) continue;
        for (const char *range = classes[index].ranges; *range; range += 2)
            if (c >= range[0] && c <= range[1]) return true;
        return false;
    }
    return *known = false;
}

/* `at` follows a '['. Returns what follows the ']' if the set holds `c`, else NULL. */
static const uint8_t *match_set(const uint8_t *at, const uint8_t *end, uint8_t c) {
    bool negated = at < end && (*at == '!' || *at == '^'), found = false, known = true;
    at += negated;
    int previous = -1;
    const uint8_t *close = at; /* The next ']'. Searching afresh at each "[:" would take quadratic time. */
    for (const uint8_t *first = at; at < end && (*at != ']' || at == first); at++) {
        if (*at == '-' && previous >= 0 && at + 1 < end && at[1] != ']') {
            if (*++at == '\\' && ++at == end) return NULL;
            found |= c >= previous && c <= *at;
            previous = -1;
            continue;
        }
        if (*at == '[' && at + 1 < end && at[1] == ':') {
            if (close < at + 2 && !(close = memchr(at + 2, ']', end - at - 2))) return NULL;
            if (close > at + 2 && close[-1] == ':') {
                found |= in_class(bytes_of(at + 2, close - at - 3), c, &known);
                at = close;
                previous = -1;
                continue;
            }
        }
        if (*at == '\\' && ++at == end) return NULL;
        found |= c == *at;
        previous = *at;
    }
    return at < end && known && found != negated && c != '/' ? at + 1 : NULL;
}

/* Returns what follows the glob's next item if that item matches `c`, else NULL. */
static const uint8_t *match_one(const uint8_t *at, const uint8_t *end, uint8_t c) {
    if (*at == '?') return c != '/' ? at + 1 : NULL;
    if (*at == '[') return match_set(at + 1, end, c);
    if (*at == '\\' && ++at == end) return NULL;
    return *at == c ? at + 1 : NULL;
}

/* Only the latest `*` and the latest `**` are ever tried again, so no pattern takes exponential time. */
static bool match(struct bytes glob, struct bytes text) {
    const uint8_t *g = glob.data, *g_end = g + glob.length, *t = text.data, *t_end = t + text.length;
    const uint8_t *star = NULL, *star_text = NULL, *deep = NULL, *deep_text = NULL;
    for (;;) {
        if (g < g_end && *g == '*') {
            const uint8_t *first = g;
            while (g < g_end && *g == '*') g++;
            bool whole_name = g - first > 1 && (first == glob.data || first[-1] == '/');
            if (whole_name && g == g_end) return true;
            if (whole_name && *g == '/') {
                deep = ++g, deep_text = t, star = NULL;
            } else {
                star = g, star_text = t;
            }
            continue;
        }
        if (g == g_end && t == t_end) return true;
        const uint8_t *next = g < g_end && t < t_end ? match_one(g, g_end, *t) : NULL;
        if (next) {
            g = next, t++;
        } else if (star && star_text < t_end && *star_text != '/') {
            g = star, t = ++star_text;
        } else if (deep && (deep_text = memchr(deep_text, '/', t_end - deep_text))) {
            g = deep, t = ++deep_text, star = NULL;
        } else {
            return false;
        }
    }
}

static size_t without_trailing_spaces(struct bytes line) {
    size_t length = 0;
    for (size_t at = 0; at < line.length; at++) {
        if (line.data[at] == ' ') continue;
        if (line.data[at] == '\\' && at + 1 < line.length) at++;
        length = at + 1;
    }
    return length;
}

static void parse_line(struct rules *rules, struct bytes line) {
    if (line.length && line.data[line.length - 1] == '\r') line.length--;
    line.length = without_trailing_spaces(line);
    if (!line.length || line.data[0] == '#') return;
    struct pattern pattern = {.negated = line.data[0] == '!'};
    if (pattern.negated) line.data++, line.length--;
    pattern.directories_only = line.length && line.data[line.length - 1] == '/';
    line.length -= pattern.directories_only;
    pattern.anchored = memchr(line.data, '/', line.length);
    if (line.length && line.data[0] == '/') line.data++, line.length--;
    pattern.glob = line;
    if (line.length) array_append(&rules->patterns, &pattern, sizeof pattern);
}

/* Copies a line to `to`, which does not lie after it. Returns the end of the copy. */
static uint8_t *respell_line(uint8_t *to, struct bytes line) {
    const uint8_t *at = line.data, *end = at + line.length;
    /* A leading "//" is how people comment a line out. */
    bool is_comment = *at == '#' || bytes_start_with(line, bytes_of("//", 2));
    if (*at == '!') *to++ = *at++;
    for (const uint8_t *first = to; at < end; at++) {
        bool after_slash = to > first && to[-1] == '/';
        bool is_dot = *at == '.' && at + 1 < end && at[1] == '/' && (after_slash || to == first);
        if (is_comment || !(is_dot || (after_slash && *at == '/'))) *to++ = *at;
    }
    return to;
}

void rules_respell(struct array *text) {
    if (!text->size) return;
    uint8_t *to = text->data;
    if (bytes_start_with(bytes_of(text->data, text->size), BYTE_ORDER_MARK)) to += BYTE_ORDER_MARK.length;
    for (const uint8_t *at = to, *end = text->data + text->size; at < end;) {
        const uint8_t *stop = memchr(at, '\n', end - at), *next = stop ? stop + 1 : end;
        to = respell_line(to, bytes_of(at, next - at));
        at = next;
    }
    text->size = to - text->data;
}

bool rules_parse(struct rules *rules, struct bytes text) {
    const uint8_t *at = array_append(&rules->text, text.data, text.length);
    if (!at) return false;
    const uint8_t *end = at + text.length;
    if (bytes_start_with(text, BYTE_ORDER_MARK)) at += BYTE_ORDER_MARK.length;
    while (at < end) {
        const uint8_t *stop = memchr(at, '\n', end - at);
        parse_line(rules, bytes_of(at, (stop ? stop : end) - at));
        at = stop ? stop + 1 : end;
    }
    return !rules->patterns.failed;
}

enum verdict rules_judge(const struct rules *rules, struct bytes path, bool is_directory) {
    const uint8_t *slash = memrchr(path.data, '/', path.length);
    struct bytes name = slash ? bytes_of(slash + 1, path.data + path.length - slash - 1) : path;
    for (; rules; rules = rules->outer) {
        struct bytes relative = bytes_of(path.data + rules->base_length, path.length - rules->base_length);
        for (size_t index = ARRAY_COUNT(rules->patterns, struct pattern); index-- > 0;) {
            const struct pattern *pattern = ARRAY_ITEMS(rules->patterns, struct pattern) + index;
            if (pattern->directories_only && !is_directory) continue;
            if (match(pattern->glob, pattern->anchored ? relative : name))
                return pattern->negated ? VERDICT_INCLUDED : VERDICT_IGNORED;
        }
    }
    return VERDICT_NONE;
}

void rules_free(struct rules *rules) {
    array_free(&rules->text);
    array_free(&rules->patterns);
}
