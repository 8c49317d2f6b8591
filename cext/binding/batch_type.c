/* Batches, and views of C memory. */
#include "binding.h"

static void batch_dealloc(BatchObject *self) {
    batch_free(&self->batch);
    free_object(self);
}

DEFINE_TYPE(Batch, "Batch", BatchObject, SLOT(Py_tp_dealloc, batch_dealloc),
            SLOT(Py_tp_new, PyType_GenericNew));

typedef struct {
    PyObject_HEAD
    PyObject *owner;
    struct bytes bytes;
} ViewObject;

static void view_dealloc(ViewObject *self) {
    Py_XDECREF(self->owner);
    free_object(self);
}

static int view_get(PyObject *self, Py_buffer *buffer, int flags) {
    struct bytes bytes = ((ViewObject *)self)->bytes;
    return PyBuffer_FillInfo(buffer, self, (void *)bytes.data, bytes.length, true, flags);
}

DEFINE_TYPE(View, "_View", ViewObject, SLOT(Py_tp_dealloc, view_dealloc), SLOT(Py_bf_getbuffer, view_get));

PyObject *view_of(PyObject *owner, const void *data, size_t length) {
    ViewObject *view = PyObject_New(ViewObject, ViewType);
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
