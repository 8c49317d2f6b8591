/* Stat every entry of a tree on several threads and print how many there were: stat_walk TREE THREADS.
 * No save of a plain directory can cost less. */
#define _GNU_SOURCE
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

struct directory {
    struct directory *next;
    char path[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct directory *waiting;
static long unfinished_directories, total_entries;

static void add_directory(const char *parent, const char *name)
{
    struct directory *directory = malloc(sizeof *directory + strlen(parent) + strlen(name) + 2);
    if (!directory)
        err(1, "malloc");
    sprintf(directory->path, "%s/%s", parent, name);
    pthread_mutex_lock(&lock);
    directory->next = waiting;
    waiting = directory;
    unfinished_directories++;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&lock);
}

static long stat_entries(const char *path)
{
    DIR *stream = opendir(path);
    if (!stream)
        err(1, "%s", path);
    long entries = 0;
    for (struct dirent *entry; (entry = readdir(stream));) {
        if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
            continue;
        struct stat status;
        if (fstatat(dirfd(stream), entry->d_name, &status, AT_SYMLINK_NOFOLLOW))
            err(1, "%s/%s", path, entry->d_name);
        if (S_ISDIR(status.st_mode))
            add_directory(path, entry->d_name);
        entries++;
    }
    closedir(stream);
    return entries;
}

static void *walk(void *unused)
{
    pthread_mutex_lock(&lock);
    while (unfinished_directories) {
        struct directory *directory = waiting;
        if (!directory) {
            pthread_cond_wait(&changed, &lock);
            continue;
        }
        waiting = directory->next;
        pthread_mutex_unlock(&lock);
        long entries = stat_entries(directory->path);
        free(directory);
        pthread_mutex_lock(&lock);
        total_entries += entries;
        unfinished_directories--;
    }
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    return unused;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        errx(2, "usage: stat_walk TREE THREADS");
    add_directory(argv[1], ".");
    for (int started = 1; started < atoi(argv[2]); started++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, walk, NULL))
            errx(1, "cannot start a thread");
    }
    walk(NULL);
    printf("%ld\n", total_entries);
    return 0;
}
