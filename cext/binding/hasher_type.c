#include "binding.h"

static void hasher_dealloc(HasherObject *self) { free_object(self); }

static PyObject *hasher_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *given;
    struct bytes key = {0};
    unsigned lanes = UINT_MAX;
    if (!PyArg_ParseTuple(arguments, "O|I", &given, &lanes)) return NULL;
    if (given != Py_None && !as_bytes(given, &key)) return NULL;
    if (given != Py_None && key.length != HASH_KEY_SIZE)
        return PyErr_Format(PyExc_ValueError, "a key is 32 bytes");
    HasherObject *self = (HasherObject *)PyType_GenericAlloc(type, 0);
    if (self) self->hasher = hasher_make(key.data, lanes);
    return (PyObject *)self;
}

static bool parse_spans(PyObject *list, size_t size, struct array *spans) {
    for (Py_ssize_t index = 0; index < PyList_Size(list); index++) {
        struct span span = {0};
        if (!PyArg_ParseTuple(PyList_GetItem(list, index), "II", &span.start, &span.length)) return false;
        if (span.length > MAX_CHUNK || (uint64_t)span.start + span.length > size)
            return PyErr_Format(PyExc_ValueError, "a chunk is too long, or lies outside the data");
        if (!array_append(spans, &span, sizeof span)) return PyErr_NoMemory();
    }
    return true;
}

static PyObject *ids(HasherObject *self, PyObject *arguments) {
    struct bytes data;
    PyObject *list, *result = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O!", as_bytes, &data, &PyList_Type, &list)) return NULL;
    struct batch batch = {0};
    if (parse_spans(list, data.length, &batch.spans)) {
        DECLARE_FAILURE(failure);
        WITHOUT_GIL(batch_hash(&batch, &self->hasher, data.data, &failure));
        result = failure.code ? none_or_raise(&failure) : from_array(&batch.ids);
    }
    batch_free(&batch);
    return result;
}

static PyObject *lanes(HasherObject *self, NO_ARGUMENTS) { return PyLong_FromLong(self->hasher.lanes); }

static PyMethodDef methods[] = {METHOD("ids", ids), METHOD("lanes", lanes), {NULL}};

DEFINE_TYPE(Hasher, "Hasher", HasherObject, SLOT(Py_tp_dealloc, hasher_dealloc), SLOT(Py_tp_new, hasher_new),
            SLOT(Py_tp_methods, methods));
