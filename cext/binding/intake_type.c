#include "binding.h"

#include "../save/intake.h"

typedef struct {
    ClaimantObject claimant;
    struct intake intake;
} IntakeObject;

static void intake_dealloc(IntakeObject *self) {
    dedup_free(&self->claimant.dedup);
    table_free(&self->intake.table);
    free_object(self);
}

static PyObject *intake_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    HasherObject *hasher;
    struct bytes gear;
    if (!PyArg_ParseTuple(arguments, "O!O&", HasherType, &hasher, as_bytes, &gear)) return NULL;
    IntakeObject *self = (IntakeObject *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->intake.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    claimant_start(&self->claimant, &self->intake.table, &self->intake.lock, hasher);
    if (!load_chunker(&self->intake.chunker, gear)) Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *begin(IntakeObject *Py_UNUSED(self), PyObject *arguments) {
    BatchObject *batch;
    if (!PyArg_ParseTuple(arguments, "O!", BatchType, &batch)) return NULL;
    return batch_begin(&batch->batch) ? PyLong_FromLong(BATCH_SIZE) : PyErr_NoMemory();
}

static PyObject *add(IntakeObject *self, PyObject *arguments) {
    BatchObject *object;
    struct bytes data;
    unsigned long long offset;
    int last, aligned = 0;
    if (!PyArg_ParseTuple(arguments, "O!O&Kp|p", BatchType, &object, as_bytes, &data, &offset, &last,
                          &aligned))
        return NULL;
    struct batch *batch = &object->batch;
    if (!batch->buffer || data.length > BATCH_SIZE - batch->used)
        return PyErr_Format(PyExc_ValueError, "the piece does not fit the batch");
    size_t consumed;
    bool done;
    /* Getting the GIL back would take longer than a small file does. */
    if (data.length <= MAX_CHUNK)
        done = intake_add(&self->intake, batch, data, offset, last, aligned, &consumed);
    else
        WITHOUT_GIL(done = intake_add(&self->intake, batch, data, offset, last, aligned, &consumed));
    if (!done) return PyErr_NoMemory();
    return Py_BuildValue("nI", (Py_ssize_t)consumed, table_extent_count(&self->intake.table));
}

static PyObject *attach(IntakeObject *self, PyObject *arguments) {
    TableObject *edits;
    unsigned start, stop;
    if (!PyArg_ParseTuple(arguments, "O!II", TableType, &edits, &start, &stop)) return NULL;
    if (start > stop || stop > table_extent_count(&self->intake.table) || !table_count(&edits->table) ||
        (start < stop && !table_frame_count(&self->intake.table)))
        return PyErr_Format(PyExc_IndexError, "no such extents, or no entry to take them");
    return intake_attach(&self->intake, start, stop, &edits->table) ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static PyObject *finish(IntakeObject *self, NO_ARGUMENTS) {
    dedup_free(&self->claimant.dedup);
    return PyLong_FromUnsignedLongLong(self->claimant.dedup.oldest_stamp);
}

static PyMethodDef methods[] = {
    METHOD("begin", begin),
    METHOD("add", add),
    METHOD("claim", claimant_claim),
    METHOD("place_frame", claimant_place_frame),
    METHOD("attach", attach),
    METHOD("finish", finish),
    {NULL},
};

DEFINE_TYPE(Intake, "Intake", IntakeObject, SLOT(Py_tp_dealloc, intake_dealloc), SLOT(Py_tp_new, intake_new),
            SLOT(Py_tp_methods, methods));
