/* Read a tree into memory, then create it anew on several threads and print the seconds that this took:
 * create_files SOURCE TARGET THREADS. It sets no owners or times. No restore of the tree can cost less. */
#define _GNU_SOURCE
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

struct entry {
    struct entry *sibling;
    struct entry *children, *next_directory; /* Directories are chained with parents first. */
    atomic_bool exists, taken;
    struct stat status;
    char *path, *name, *content;
};

static struct entry top = {.path = ".", .exists = 1};
static int source, target;

static char *read_content(const struct entry *entry)
{
    size_t size = entry->status.st_size;
    char *content = calloc(size + 1, 1);
    if (!content)
        err(1, "calloc");
    if (S_ISLNK(entry->status.st_mode)) {
        if (readlinkat(source, entry->path, content, size) < 0)
            err(1, "%s", entry->path);
        return content;
    }
    int file = openat(source, entry->path, O_RDONLY);
    for (ssize_t done = 0, more; done < (ssize_t)size; done += more)
        if ((more = read(file, content + done, size - done)) <= 0)
            err(1, "%s", entry->path);
    close(file);
    return content;
}

static void load(void)
{
    for (struct entry *directory = &top, *last = &top; directory; directory = directory->next_directory) {
        DIR *stream = fdopendir(openat(source, directory->path, O_RDONLY | O_DIRECTORY));
        if (!stream)
            err(1, "%s", directory->path);
        for (struct dirent *found; (found = readdir(stream));) {
            if (!strcmp(found->d_name, ".") || !strcmp(found->d_name, ".."))
                continue;
            struct entry *entry = calloc(1, sizeof *entry);
            if (!entry || asprintf(&entry->path, "%s/%s", directory->path, found->d_name) < 0)
                err(1, "calloc");
            entry->name = strrchr(entry->path, '/') + 1;
            entry->sibling = directory->children;
            directory->children = entry;
            if (fstatat(dirfd(stream), entry->name, &entry->status, AT_SYMLINK_NOFOLLOW))
                err(1, "%s", entry->path);
            if (S_ISDIR(entry->status.st_mode))
                last = last->next_directory = entry;
            else if (S_ISREG(entry->status.st_mode) || S_ISLNK(entry->status.st_mode))
                entry->content = read_content(entry);
        }
        closedir(stream);
    }
}

static int create(int parent, const struct entry *entry)
{
    mode_t mode = entry->status.st_mode;
    if (S_ISDIR(mode))
        return mkdirat(parent, entry->name, 0777);
    if (S_ISLNK(mode))
        return symlinkat(entry->content, parent, entry->name);
    if (!S_ISREG(mode))
        return mknodat(parent, entry->name, mode, entry->status.st_rdev);
    int file = openat(parent, entry->name, O_WRONLY | O_CREAT | O_EXCL, mode & 0777);
    if (file < 0)
        return -1;
    for (ssize_t done = 0, more; done < entry->status.st_size; done += more)
        if ((more = write(file, entry->content + done, entry->status.st_size - done)) < 0)
            return -1;
    return close(file);
}

/* One thread fills each directory, since the kernel lets only one at a time add to it. */
static void *fill_directories(void *unused)
{
    for (struct entry *directory = &top; directory; directory = directory->next_directory) {
        if (atomic_exchange(&directory->taken, 1))
            continue;
        while (!directory->exists)
            sched_yield();
        int parent = openat(target, directory->path, O_PATH | O_DIRECTORY);
        for (struct entry *entry = directory->children; entry; entry = entry->sibling) {
            if (create(parent, entry))
                err(1, "%s", entry->path);
            entry->exists = 1;
        }
        close(parent);
    }
    return unused;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
    if (argc != 4 || atoi(argv[3]) < 1)
        errx(2, "usage: create_files SOURCE TARGET THREADS");
    if ((source = open(argv[1], O_PATH | O_DIRECTORY)) < 0)
        err(1, "%s", argv[1]);
    load();
    double started = now();
    if (mkdir(argv[2], 0777) || (target = open(argv[2], O_PATH | O_DIRECTORY)) < 0)
        err(1, "%s", argv[2]);
    int count = atoi(argv[3]);
    pthread_t threads[count];
    for (int index = 0; index < count; index++)
        if (pthread_create(&threads[index], NULL, fill_directories, NULL))
            errx(1, "cannot start a thread");
    for (int index = 0; index < count; index++)
        pthread_join(threads[index], NULL);
    printf("%.6f\n", now() - started);
    return 0;
}
