#include "binding.h"

#include "../manifest/page.h"
#include "../save/gather.h"

typedef struct {
    PyObject_HEAD
    struct gather gather;
} GatherObject;

static void gather_dealloc(GatherObject *self) {
    gather_free(&self->gather);
    free_object(self);
}

static PyObject *add(GatherObject *self, PyObject *arguments) {
    TableObject *leaf;
    if (!PyArg_ParseTuple(arguments, "O!", TableType, &leaf)) return NULL;
    if (self->gather.order.size) return PyErr_Format(PyExc_ValueError, "the frames have been listed");
    return gather_add(&self->gather, &leaf->table) ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static PyObject *frames(GatherObject *self, NO_ARGUMENTS) {
    struct gather *gather = &self->gather;
    if (gather->order.size) return PyErr_Format(PyExc_ValueError, "the frames have been listed");
    bool done;
    WITHOUT_GIL(done = gather_sort(gather));
    PyObject *list = done ? PyList_New(0) : PyErr_NoMemory();
    for (uint32_t index = 0; list && index < gather_frames(gather); index++) {
        const struct frame *frame = table_frame(&gather->table, index);
        struct frame_use use = gather_use(gather, index);
        if (!append_new(list, Py_BuildValue("NKN", from_frame(frame), (unsigned long long)use.bytes,
                                            PyBool_FromLong(use.is_paged))))
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *list_extents(const struct table *table, const struct array *indices) {
    PyObject *list = PyList_New(0);
    for (size_t at = 0; list && at < ARRAY_COUNT(*indices, uint32_t); at++)
        if (!append_new(list, from_extent(table, table_extent(table, ARRAY_ITEMS(*indices, uint32_t)[at]))))
            Py_CLEAR(list);
    return list;
}

static PyObject *take(GatherObject *self, PyObject *arguments) {
    struct gather *gather = &self->gather;
    unsigned frame;
    Py_buffer plain;
    HasherObject *hasher;
    if (!PyArg_ParseTuple(arguments, "Iy*O!", &frame, &plain, HasherType, &hasher)) return NULL;
    struct array taken = {0}, left = {0};
    PyObject *result = NULL;
    bool done;
    if (frame >= gather_frames(gather) || plain.len != table_frame(&gather->table, frame)->plain) {
        PyErr_SetString(PyExc_ValueError, "no such frame");
    } else {
        WITHOUT_GIL(done = gather_take(gather, frame, plain.buf, &hasher->hasher, &taken, &left));
        result = done ? Py_BuildValue("NN", PyBytes_FromStringAndSize((char *)taken.data, taken.size),
                                      list_extents(&gather->table, &left))
                      : PyErr_NoMemory();
    }
    PyBuffer_Release(&plain);
    array_free(&taken);
    array_free(&left);
    return result;
}

static PyObject *place(GatherObject *self, PyObject *arguments) {
    unsigned frame, start;
    struct frame to;
    struct bytes pack, left_at;
    if (!PyArg_ParseTuple(arguments, "I(O&III)IO&", &frame, as_bytes, &pack, &to.offset, &to.stored,
                          &to.plain, &start, as_bytes, &left_at))
        return NULL;
    if (frame >= gather_frames(&self->gather) || pack.length != PACK_ID_SIZE || !to.stored || !to.plain ||
        left_at.length != gather_left(&self->gather, frame) * sizeof(uint32_t))
        return PyErr_Format(PyExc_ValueError, "no such frame, or not a place for each extent that was left");
    memcpy(to.pack, pack.data, PACK_ID_SIZE);
    return gather_place(&self->gather, frame, &to, start, (const uint32_t *)left_at.data) ? Py_NewRef(Py_None)
                                                                                          : PyErr_NoMemory();
}

static PyObject *placement(GatherObject *self, PyObject *arguments) {
    const struct table *table = &self->gather.table;
    unsigned leaf;
    if (!PyArg_ParseTuple(arguments, "I", &leaf)) return NULL;
    if (leaf >= table_count(table)) return PyErr_Format(PyExc_IndexError, "no such leaf");
    struct page page = {0};
    PyObject *result = page_place(table, table_entry(table, leaf), &page)
                           ? Py_BuildValue("NN", from_array(&page.placement), from_array(&page.usage))
                           : PyErr_NoMemory();
    page_free(&page);
    return result;
}

static PyMethodDef methods[] = {
    METHOD("add", add),     METHOD("frames", frames),       METHOD("take", take),
    METHOD("place", place), METHOD("placement", placement), {NULL},
};

DEFINE_TYPE(Gather, "Gather", GatherObject, SLOT(Py_tp_dealloc, gather_dealloc),
            SLOT(Py_tp_new, PyType_GenericNew), SLOT(Py_tp_methods, methods));
