#include "binding.h"

#include "../save/capture.h"
#include "../save/patch.h"

typedef struct {
    ClaimantObject claimant;
    struct capture capture;
    PyObject *walk, *edits, *ranges; /* The last is a list of what `confine` has lent. */
} CaptureObject;

static void capture_dealloc(CaptureObject *self) {
    capture_free(&self->capture);
    dedup_free(&self->claimant.dedup);
    Py_XDECREF(self->walk);
    Py_XDECREF(self->edits);
    Py_XDECREF(self->ranges);
    free_object(self);
}

static PyObject *capture_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *walk, *edits;
    HasherObject *hasher;
    struct bytes gear;
    if (!PyArg_ParseTuple(arguments, "O!O!O!O&", WalkType, &walk, TableType, &edits, HasherType, &hasher,
                          as_bytes, &gear))
        return NULL;
    CaptureObject *self = (CaptureObject *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->walk = Py_NewRef(walk), self->edits = Py_NewRef(edits);
    self->capture.walk = &((WalkObject *)walk)->walk;
    self->capture.edits = &((TableObject *)edits)->table;
    claimant_start(&self->claimant, self->capture.edits, &self->capture.lock, hasher);
    DECLARE_FAILURE(failure);
    bool done = load_chunker(&self->capture.chunker, gear);
    if (done) WITHOUT_GIL(done = capture_start(&self->capture, &failure));
    if (done) return (PyObject *)self;
    Py_DECREF(self);
    return failure.code ? none_or_raise(&failure) : NULL;
}

static PyObject *spare(CaptureObject *self, PyObject *arguments) {
    unsigned edit;
    unsigned long long size;
    if (!PyArg_ParseTuple(arguments, "IK", &edit, &size)) return NULL;
    if (edit >= table_count(self->capture.edits)) return PyErr_Format(PyExc_IndexError, "no such edit");
    return PyBool_FromLong(capture_spare(&self->capture, edit, size));
}

static PyObject *confine(CaptureObject *self, PyObject *arguments) {
    unsigned edit;
    PyObject *given;
    struct bytes ranges;
    if (!PyArg_ParseTuple(arguments, "IS", &edit, &given) || !as_bytes(given, &ranges)) return NULL;
    if (edit >= table_count(self->capture.edits)) return PyErr_Format(PyExc_IndexError, "no such edit");
    if (!ranges_are_valid(ranges)) return PyErr_Format(PyExc_ValueError, "the ranges are out of order");
    if (!self->ranges && !(self->ranges = PyList_New(0))) return NULL;
    return PyList_Append(self->ranges, given)
               ? NULL
               : PyBool_FromLong(capture_confine(&self->capture, edit, ranges));
}

static PyObject *fill(CaptureObject *self, PyObject *arguments) {
    BatchObject *batch;
    if (!PyArg_ParseTuple(arguments, "O!", BatchType, &batch)) return NULL;
    DECLARE_FAILURE(failure);
    bool more = false;
    WITHOUT_GIL(capture_fill(&self->capture, &batch->batch, &more, &failure));
    return bool_or_raise(&failure, more);
}

static PyObject *next_round(CaptureObject *self, NO_ARGUMENTS) {
    DECLARE_FAILURE(failure);
    bool more;
    WITHOUT_GIL(capture_next_round(&self->capture, &more, &failure));
    return bool_or_raise(&failure, more);
}

static PyObject *finish(CaptureObject *self, NO_ARGUMENTS) {
    DECLARE_FAILURE(failure);
    struct dedup *dedup = &self->claimant.dedup;
    WITHOUT_GIL(dedup_free(dedup); capture_finish(&self->capture, &failure));
    return failure.code ? none_or_raise(&failure) : PyLong_FromUnsignedLongLong(dedup->oldest_stamp);
}

static PyObject *counts(CaptureObject *self, NO_ARGUMENTS) {
    const struct capture *capture = &self->capture;
    return Py_BuildValue("KKK", (unsigned long long)capture->bytes_read,
                         (unsigned long long)capture->bytes_passed,
                         (unsigned long long)capture->bytes_to_read);
}

static PyMethodDef methods[] = {
    METHOD("spare", spare),
    METHOD("confine", confine),
    METHOD("fill", fill),
    METHOD("claim", claimant_claim),
    METHOD("place_frame", claimant_place_frame),
    METHOD("next_round", next_round),
    METHOD("finish", finish),
    METHOD("counts", counts),
    {NULL},
};

DEFINE_TYPE(Capture, "Capture", CaptureObject, SLOT(Py_tp_dealloc, capture_dealloc),
            SLOT(Py_tp_new, capture_new), SLOT(Py_tp_methods, methods));
