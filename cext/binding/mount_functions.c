/* Questions about one mount, which Linux answers from 6.8 on. Each has a result for "it cannot say". */
#include "binding.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* All spelled out, so that the build does not need recent kernel headers. */
#ifndef SYS_openat2
#define SYS_openat2 437
#endif
#ifndef SYS_statmount
#define SYS_statmount 457
#define SYS_listmount 458
#endif
enum { UNIQUE_MOUNT_ID = 0x4000, MOUNT_ID_OFFSET = 0x90, NO_SYMLINKS = 0x04, ONLY_CACHED = 0x20 };
enum { OF_DEVICE = 0x1, OF_IDS = 0x2, OF_ROOT = 0x8, OF_POINT = 0x10, OF_OPTIONS = 0x80, OF_SOURCE = 0x200 };

struct mount_request {
    uint32_t size, spare;
    uint64_t id, parameter;
};

/* The fields that name strings are offsets in `text`. */
struct mount_status {
    uint32_t size, options;
    uint64_t mask;
    uint32_t major, minor;
    uint64_t magic;
    uint32_t flags, type;
    uint64_t id, parent;
    uint32_t short_id, short_parent;
    uint64_t attributes[5];
    uint32_t root, point;
    uint64_t namespace_id;
    uint32_t subtype, source;
    uint64_t spare[48];
    char text[32 << 10];
};
_Static_assert(offsetof(struct mount_status, text) == 512, "the kernel's layout");

/* A mount or an unmount anywhere on the host spoils a walk that is under way. */
enum { CACHED_WALKS = 3, IDS_A_CALL = 256 };

static int id_of(int fd, uint64_t *id) {
    struct statx status;
    if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, UNIQUE_MOUNT_ID, &status)) return -1;
    if (status.stx_mask & UNIQUE_MOUNT_ID) memcpy(id, (char *)&status + MOUNT_ID_OFFSET, sizeof *id);
    return 0;
}

static PyObject *unique_mount_id(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int fd, result;
    uint64_t id = 0;
    if (!PyArg_ParseTuple(arguments, "i", &fd)) return NULL;
    WITHOUT_GIL(result = id_of(fd, &id));
    return result ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromUnsignedLongLong(id);
}

/* It keeps the GIL: nothing here waits, and a fork that took the descriptor would keep the mount busy. */
static PyObject *unique_mount_id_at(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path;
    if (!PyArg_ParseTuple(arguments, "y", &path)) return NULL;
    struct {
        uint64_t flags, mode, resolve;
    } how = {O_PATH | O_CLOEXEC, 0, NO_SYMLINKS | ONLY_CACHED};
    int fd, walks = 0;
    do {
        fd = syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how);
    } while (fd < 0 && errno == EAGAIN && ++walks < CACHED_WALKS);
    uint64_t id = 0;
    if (fd >= 0) {
        id_of(fd, &id);
        close(fd);
    }
    return PyLong_FromUnsignedLongLong(id);
}

static PyObject *stat_mount(PyObject *Py_UNUSED(module), PyObject *arguments) {
    enum { NEEDED = OF_DEVICE | OF_IDS | OF_ROOT | OF_POINT | OF_SOURCE };
    unsigned long long id;
    if (!PyArg_ParseTuple(arguments, "K", &id)) return NULL;
    struct mount_request request = {sizeof request, 0, id, NEEDED | OF_OPTIONS};
    struct mount_status *status = PyMem_Malloc(sizeof *status);
    if (!status) return PyErr_NoMemory();
    memset(status, 0, offsetof(struct mount_status, text));
    long failed;
    WITHOUT_GIL(failed = syscall(SYS_statmount, &request, status, sizeof *status, 0));
    const char *text = status->text;
    /* A kernel that gives the source would give options too, if there were any. */
    PyObject *result =
        failed || (status->mask & NEEDED) != NEEDED
            ? Py_NewRef(Py_None)
            : Py_BuildValue("IIIIyyyy", status->short_id, status->major, status->minor, status->flags,
                            text + status->root, text + status->point, text + status->source,
                            status->mask & OF_OPTIONS ? text + status->options : "");
    PyMem_Free(status);
    return result;
}

static PyObject *list_mounts(PyObject *Py_UNUSED(module), PyObject *arguments) {
    unsigned long long id;
    if (!PyArg_ParseTuple(arguments, "K", &id)) return NULL;
    struct mount_request request = {sizeof request, 0, id, 0};
    PyObject *found = PyList_New(0);
    for (long count = IDS_A_CALL; found && count == IDS_A_CALL;) {
        uint64_t ids[IDS_A_CALL] = {0};
        WITHOUT_GIL(count = syscall(SYS_listmount, &request, ids, (size_t)IDS_A_CALL, 0));
        if (count < 0) {
            Py_DECREF(found);
            found = Py_NewRef(Py_None);
        }
        for (long index = 0; found && index < count; index++)
            if (!append_new(found, PyLong_FromUnsignedLongLong(request.parameter = ids[index])))
                Py_CLEAR(found);
    }
    return found;
}

PyMethodDef mount_functions[] = {
    METHOD("unique_mount_id", unique_mount_id),
    METHOD("unique_mount_id_at", unique_mount_id_at),
    METHOD("stat_mount", stat_mount),
    METHOD("list_mounts", list_mounts),
    {NULL},
};
