/* Batches, and views of C memory. */
#include "binding.h"

static void batch_dealloc(BatchObject *self) {
    batch_free(&self->batch);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject BatchType = {TYPE_OF("Batch", BatchObject, batch), .tp_new = PyType_GenericNew};

typedef struct {
    PyObject_HEAD
    PyObject *owner;
    struct bytes bytes;
} ViewObject;

static void view_dealloc(ViewObject *self) {
    Py_XDECREF(self->owner);
    Py_TYPE(self)->tp_free(self);
}

static int view_get(PyObject *self, Py_buffer *buffer, int flags) {
    struct bytes bytes = ((ViewObject *)self)->bytes;
    return PyBuffer_FillInfo(buffer, self, (void *)bytes.data, bytes.length, true, flags);
}

PyTypeObject ViewType = {TYPE_OF("_View", ViewObject, view),
                         .tp_as_buffer = &(PyBufferProcs){view_get, NULL}};

PyObject *view_of(PyObject *owner, const void *data, size_t length) {
    ViewObject *view = PyObject_New(ViewObject, &ViewType);
    if (!view) return NULL;
    view->owner = Py_NewRef(owner);
    view->bytes = bytes_of(data, length);
    PyObject *result = PyMemoryView_FromObject((PyObject *)view);
    Py_DECREF(view);
    return result;
}

PyObject *views_of_listing(PyObject *owner, const struct listing *listing) {
    PyObject *nodes = view_of(owner, listing->nodes.data, listing->nodes.size);
    return nodes ? Py_BuildValue("NN", nodes, view_of(owner, listing->names.data, listing->names.size))
                 : NULL;
}
