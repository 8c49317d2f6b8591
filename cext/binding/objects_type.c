/* A thread that has the objects' lock never waits for the GIL, nor runs Python code. So one that has the GIL
 * may wait for the lock, although it does so only to read. */
#include "binding.h"

#include <linux/fuse.h>

#include "../mount/preload.h"
#include "../mount/requests.h"

enum { REPLY_HEADER = sizeof(struct fuse_out_header) };

typedef struct {
    PyObject_HEAD
    struct objects objects;
} ObjectsObject;

static PyObject *clear(ObjectsObject *self, NO_ARGUMENTS) {
    struct array held;
    WITHOUT_GIL(objects_clear(&self->objects, &held));
    for (size_t index = 0; index < ARRAY_COUNT(held, struct held_frame); index++)
        Py_XDECREF(ARRAY_ITEMS(held, struct held_frame)[index].owner);
    array_free(&held);
    return Py_NewRef(Py_None);
}

static void objects_dealloc(ObjectsObject *self) {
    Py_DECREF(clear(self, NULL));
    free_object(self);
}

static PyObject *objects_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    HasherObject *hasher;
    unsigned long long salt;
    if (!PyArg_ParseTuple(arguments, "O!K", HasherType, &hasher, &salt)) return NULL;
    ObjectsObject *self = (ObjectsObject *)PyType_GenericAlloc(type, 0);
    if (self) objects_start(&self->objects, hasher->hasher, salt);
    return (PyObject *)self;
}

static Py_ssize_t length(PyObject *self) {
    struct objects *objects = &((ObjectsObject *)self)->objects;
    pthread_rwlock_rdlock(&objects->lock);
    Py_ssize_t count = (Py_ssize_t)table_count(&objects->table) + table_extent_count(&objects->table);
    pthread_rwlock_unlock(&objects->lock);
    return count;
}

static PyObject *node(ObjectsObject *self, PyObject *arguments) {
    struct bytes name;
    if (!PyArg_ParseTuple(arguments, "O&", as_bytes, &name)) return NULL;
    if (!is_object_name(name)) return Py_NewRef(Py_None);
    return PyLong_FromUnsignedLongLong(objects_node(&self->objects, name.data));
}

static PyObject *learn(ObjectsObject *self, PyObject *arguments) {
    TableObject *table;
    int replace;
    if (!PyArg_ParseTuple(arguments, "O!p", TableType, &table, &replace)) return NULL;
    bool done;
    WITHOUT_GIL(done = objects_learn(&self->objects, &table->table, replace));
    return done ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

/* Copies an object, with up to `most` of the extents that overlap a range, into the empty table `copy`. */
static bool copy_object(struct objects *objects, uint64_t node, uint64_t start, uint64_t stop, size_t most,
                        struct table *copy) {
    const struct table *table = &objects->table;
    pthread_rwlock_rdlock(&objects->lock);
    const struct entry *object = objects_find(objects, node);
    struct entry *entry = object ? table_add_entry(copy, entry_key(table, object)) : NULL;
    bool done = entry || !object;
    if (entry) {
        entry->size = object->size;
        uint32_t end = object->first_extent + object->extent_count;
        for (uint32_t index = table_seek(&objects->table, object, start); done && index < end && most--;
             index++) {
            struct extent extent = *table_extent(table, index);
            if (start >= stop || extent.offset >= stop) break;
            extent.frame = table_add_frame(copy, table_frame(table, extent.frame));
            done = extent.frame != NO_INDEX && table_add_extent(copy, &extent);
        }
    }
    pthread_rwlock_unlock(&objects->lock);
    return done || PyErr_NoMemory();
}

static PyObject *find(ObjectsObject *self, PyObject *arguments) {
    unsigned long long node;
    struct table copy = {0};
    PyObject *result = NULL;
    if (PyArg_ParseTuple(arguments, "K", &node) && copy_object(&self->objects, node, 0, 0, 0, &copy)) {
        const struct entry *object = table_count(&copy) ? table_entry(&copy, 0) : NULL;
        result = object ? Py_BuildValue("NK", from_bytes(entry_key(&copy, object)),
                                        (unsigned long long)object->size)
                        : Py_NewRef(Py_None);
    }
    table_free(&copy);
    return result;
}

static PyObject *extents(ObjectsObject *self, PyObject *arguments) {
    unsigned long long node, start, stop, most;
    struct table copy = {0};
    PyObject *list = NULL;
    if (PyArg_ParseTuple(arguments, "KKKK", &node, &start, &stop, &most) &&
        copy_object(&self->objects, node, start, stop, most, &copy))
        list = table_count(&copy) ? PyList_New(0) : Py_NewRef(Py_None);
    for (uint32_t index = 0; list && index < table_extent_count(&copy); index++)
        if (!append_new(list, from_extent(&copy, table_extent(&copy, index)))) Py_CLEAR(list);
    table_free(&copy);
    return list;
}

/* For the "O&" format. */
static int as_frame(PyObject *tuple, void *address) {
    struct frame *frame = address;
    struct bytes pack;
    if (!PyArg_Parse(tuple, "(O&III)", as_bytes, &pack, &frame->offset, &frame->stored, &frame->plain))
        return 0;
    if (pack.length != PACK_ID_SIZE || !frame->stored)
        return PyErr_SetString(PyExc_ValueError, "that is no frame"), 0;
    memcpy(frame->pack, pack.data, PACK_ID_SIZE);
    return 1;
}

static PyObject *check(ObjectsObject *self, PyObject *arguments) {
    struct frame frame;
    if (!PyArg_ParseTuple(arguments, "O&", as_frame, &frame)) return NULL;
    WITHOUT_GIL(objects_check(&self->objects, &frame));
    return Py_NewRef(Py_None);
}

static PyObject *preload(ObjectsObject *self, PyObject *arguments) {
    struct frame frame;
    const char *directory;
    bool done;
    if (!PyArg_ParseTuple(arguments, "O&y", as_frame, &frame, &directory)) return NULL;
    WITHOUT_GIL(done = preload_frame(&self->objects, &frame, directory));
    return done ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static PyObject *ahead(ObjectsObject *self, PyObject *arguments) {
    struct frame frame;
    unsigned most;
    if (!PyArg_ParseTuple(arguments, "O&I", as_frame, &frame, &most)) return NULL;
    struct array frames = {0};
    unsigned streak = objects_ahead(&self->objects, &frame, most, &frames);
    PyObject *list = frames.failed ? PyErr_NoMemory() : PyList_New(0);
    for (size_t index = 0; list && index < ARRAY_COUNT(frames, struct frame); index++) {
        const struct frame *next = ARRAY_ITEMS(frames, struct frame) + index;
        if (!append_new(list, from_frame(next))) Py_CLEAR(list);
    }
    array_free(&frames);
    return list ? Py_BuildValue("IN", streak, list) : NULL;
}

static PyObject *hold(ObjectsObject *self, PyObject *arguments) {
    struct frame frame;
    struct bytes plain = {0};
    PyObject *given;
    if (!PyArg_ParseTuple(arguments, "O&O", as_frame, &frame, &given) ||
        (given != Py_None && !as_bytes(given, &plain)))
        return NULL;
    if (plain.data && plain.length != frame.plain)
        return PyErr_Format(PyExc_ValueError, "the bytes are not those of that frame");
    void *owner = plain.data ? Py_NewRef(given) : NULL;
    bool done;
    WITHOUT_GIL(done = objects_hold(&self->objects, &frame, plain.data, &owner));
    Py_XDECREF(owner);
    return done ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static PyObject *answer(ObjectsObject *self, PyObject *arguments) {
    Py_buffer request;
    if (!PyArg_ParseTuple(arguments, "y*", &request)) return NULL;
    uint8_t *reply = PyMem_Malloc(LONGEST_REPLY);
    size_t size;
    bool done = false;
    if (reply)
        WITHOUT_GIL(done = request_answer(&self->objects, bytes_of(request.buf, request.len), reply, &size));
    PyObject *result;
    if (!reply)
        result = PyErr_NoMemory();
    else if (!done || !size)
        result = Py_NewRef(Py_None);
    else if (((struct fuse_out_header *)reply)->error)
        result = PyLong_FromLong(-((struct fuse_out_header *)reply)->error);
    else
        result = from_bytes(bytes_of(reply + REPLY_HEADER, size - REPLY_HEADER));
    PyMem_Free(reply);
    PyBuffer_Release(&request);
    return result;
}

static PyObject *serve(ObjectsObject *self, PyObject *arguments) {
    int device, error = EINVAL;
    Py_buffer buffer;
    if (!PyArg_ParseTuple(arguments, "iw*", &device, &buffer)) return NULL;
    if (buffer.len >= REQUEST_BUFFER)
        WITHOUT_GIL(error = requests_serve(&self->objects, device, buffer.buf, buffer.len));
    PyBuffer_Release(&buffer);
    errno = error;
    return error ? PyErr_SetFromErrno(PyExc_OSError) : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    METHOD("node", node),   METHOD("learn", learn),   METHOD("find", find),       METHOD("extents", extents),
    METHOD("hold", hold),   METHOD("check", check),   METHOD("preload", preload), METHOD("ahead", ahead),
    METHOD("clear", clear), METHOD("answer", answer), METHOD("serve", serve),     {NULL},
};

DEFINE_TYPE(Objects, "Objects", ObjectsObject, SLOT(Py_tp_dealloc, objects_dealloc),
            SLOT(Py_tp_new, objects_new), SLOT(Py_tp_methods, methods), SLOT(Py_sq_length, length));
