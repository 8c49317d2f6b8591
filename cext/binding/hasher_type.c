#include "binding.h"

static void hasher_dealloc(HasherObject *self) { Py_TYPE(self)->tp_free(self); }

static PyObject *hasher_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    const char *key;
    Py_ssize_t length;
    unsigned lanes = UINT_MAX;
    if (!PyArg_ParseTuple(arguments, "z#|I", &key, &length, &lanes)) return NULL;
    if (key && length != HASH_KEY_SIZE) return PyErr_Format(PyExc_ValueError, "a key is 32 bytes");
    HasherObject *self = (HasherObject *)type->tp_alloc(type, 0);
    if (self) self->hasher = hasher_make((const uint8_t *)key, lanes);
    return (PyObject *)self;
}

static bool parse_spans(PyObject *list, size_t size, struct array *spans) {
    for (Py_ssize_t index = 0; index < PyList_GET_SIZE(list); index++) {
        struct span span = {0};
        if (!PyArg_ParseTuple(PyList_GET_ITEM(list, index), "II", &span.start, &span.length)) return false;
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

PyTypeObject HasherType = {TYPE_OF("Hasher", HasherObject, hasher), .tp_new = hasher_new,
                           .tp_methods = methods};
