#include "ignore_files.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define IGNORE_FILE ".vhsignore"

static struct ignore_file *add_ignore_file(struct walk *walk, struct bytes directory, struct bytes text) {
    struct ignore_file *file = calloc(1, sizeof *file);
    if (!file) return NULL;
    if (array_append(&file->directory, directory.data, directory.length) && rules_parse(&file->rules, text) &&
        array_append(&walk->ignore_files, &file, sizeof file))
        return file;
    array_free(&file->directory);
    rules_free(&file->rules);
    free(file);
    return NULL;
}

bool walk_add_ignore_file(struct walk *walk, struct bytes directory, struct bytes text) {
    return add_ignore_file(walk, directory, text);
}

static int compare_ignore_file(const void *directory, const void *item) {
    const struct ignore_file *file = *(struct ignore_file *const *)item;
    return bytes_compare(*(const struct bytes *)directory,
                         bytes_of(file->directory.data, file->directory.size));
}

static bool keep_ignore_file(struct scan *scan, struct bytes directory, struct array *text,
                             struct ignore_file **file) {
    struct walk *walk = scan->walk;
    rules_respell(text); /* Before it is recorded, so that every release reads the snapshot's rules alike. */
    pthread_mutex_lock(&walk->lock);
    walk->ignore_bytes += directory.length + text->size + IGNORE_FILE_OVERHEAD;
    bool fits = walk->ignore_bytes <= MAX_IGNORE_BYTES;
    if (fits && !text->failed) *file = add_ignore_file(walk, directory, bytes_of(text->data, text->size));
    pthread_mutex_unlock(&walk->lock);
    if (!fits) return fail_here(scan, FAILURE_REFUSED, "the " IGNORE_FILE " files add up to over 16 MiB");
    return *file || fail_memory(scan->failure);
}

static bool ask_for_rules(struct scan *scan, struct bytes directory, bool has_own,
                          struct ignore_file **file) {
    struct walk *walk = scan->walk;
    if (walk->is_layer && !scan->task.merged && !has_own) return true;
    struct array text = {0};
    bool marked = scan->marks.placing != MARKS_NONE;
    bool done = walk->find_rules(walk->rules_context, directory, scan->fd, has_own, marked, &text) ||
                fail_here(scan, ECANCELED, "list");
    if (done && text.data) done = keep_ignore_file(scan, directory, &text, file);
    array_free(&text);
    return done;
}

/* Like git, this ignores a symlink or anything else but a regular file. */
static bool read_ignore_file(struct scan *scan, struct bytes directory, struct ignore_file **file) {
    struct bytes name = bytes_of(IGNORE_FILE, sizeof IGNORE_FILE - 1);
    int order = 1;
    for (uint32_t index = 0; index < listing_count(&scan->children) && order > 0; index++)
        order = compare_name(&name, listing_node(&scan->children, index), &scan->children);
    if (scan->walk->find_rules && !ask_for_rules(scan, directory, !order, file)) return false;
    struct statx status;
    if (*file || (order && !scan->narrowed)) return true;
    if (!enter_name(scan, name)) return false;
    if (stat_at(scan->fd, IGNORE_FILE, &status)) return is_gone(errno) || fail_here(scan, errno, "examine");
    if (!S_ISREG(status.stx_mode)) return true;
    int fd = openat(scan->fd, IGNORE_FILE, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0) return is_gone(errno) || fail_here(scan, errno, "read");
    struct array text = {0};
    ssize_t got = 0;
    while (text.size <= MAX_IGNORE_FILE && array_reserve(&text, 4096) &&
           (got = pread(fd, text.data + text.size, text.capacity - text.size, text.size)) > 0)
        text.size += got;
    if (got < 0)
        fail_here(scan, errno, "read");
    else if (text.size > MAX_IGNORE_FILE)
        fail_here(scan, FAILURE_REFUSED, "an ignore file may have at most 1 MiB");
    else
        keep_ignore_file(scan, directory, &text, file);
    close(fd);
    array_free(&text);
    return *file;
}

bool load_rules(struct scan *scan) {
    struct task *task = &scan->task;
    struct bytes directory = bytes_of(task->path, task->path_length - (task->path_length > 0));
    struct array *files = &scan->walk->ignore_files;
    struct ignore_file *file = NULL;
    if (!scan->walk->guide) {
        if (!scan->walk->skip_ignore_files && !read_ignore_file(scan, directory, &file)) return false;
    } else if (files->size) {
        struct ignore_file **match =
            bsearch(&directory, files->data, files->size / sizeof file, sizeof file, compare_ignore_file);
        file = match ? *match : NULL;
    }
    if (file) {
        file->rules.outer = task->rules;
        file->rules.base_length = task->path_length;
        task->rules = &file->rules;
    }
    return true;
}

void free_ignore_files(struct walk *walk) {
    for (size_t index = 0; index < ARRAY_COUNT(walk->ignore_files, struct ignore_file *); index++) {
        struct ignore_file *file = ARRAY_ITEMS(walk->ignore_files, struct ignore_file *)[index];
        array_free(&file->directory);
        rules_free(&file->rules);
        free(file);
    }
    array_free(&walk->ignore_files);
}
