#include "binding.h"

#include "../capture.h"
#include "../dedup.h"

typedef struct {
    PyObject_HEAD
    struct capture capture;
    struct dedup dedup;
    PyObject *walk, *edits, *hasher;
} CaptureObject;

static void capture_dealloc(CaptureObject *self) {
    capture_free(&self->capture);
    dedup_free(&self->dedup);
    Py_XDECREF(self->walk);
    Py_XDECREF(self->edits);
    Py_XDECREF(self->hasher);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *capture_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *walk, *edits, *hasher;
    struct bytes gear;
    if (!PyArg_ParseTuple(arguments, "O!O!OO&", &WalkType, &walk, &TableType, &edits, &hasher, as_bytes,
                          &gear))
        return NULL;
    CaptureObject *self = (CaptureObject *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->walk = Py_NewRef(walk), self->edits = Py_NewRef(edits), self->hasher = Py_NewRef(hasher);
    self->capture.walk = &((WalkObject *)walk)->walk;
    self->capture.edits = &((TableObject *)edits)->table;
    self->dedup =
        (struct dedup){.table = self->capture.edits, .lock = &self->capture.lock, .oldest_stamp = UINT64_MAX};
    DECLARE_FAILURE(failure);
    bool done = load_chunker(&self->capture.chunker, gear);
    if (done) WITHOUT_GIL(done = capture_start(&self->capture, &failure));
    if (done) return (PyObject *)self;
    Py_DECREF(self);
    return failure.code ? none_or_raise(&failure) : NULL;
}

static bool parse_segments(PyObject *list, struct array *segments) {
    for (Py_ssize_t index = 0; index < PyList_GET_SIZE(list); index++) {
        int fd;
        unsigned long long hints;
        if (!PyArg_ParseTuple(PyList_GET_ITEM(list, index), "iK", &fd, &hints)) return false;
        if (!array_append(segments, &(struct segment){fd, hints}, sizeof(struct segment)))
            return PyErr_NoMemory();
    }
    return true;
}

static PyObject *list_frames(BatchObject *batch, const struct array *frames) {
    PyObject *list = PyList_New(0);
    for (size_t index = 0; list && index < ARRAY_COUNT(*frames, struct new_frame); index++) {
        const struct new_frame *frame = ARRAY_ITEMS(*frames, struct new_frame) + index;
        PyObject *plain = view_of((PyObject *)batch, batch->batch.buffer + frame->start, frame->length);
        if (!plain || !append_new(list, Py_BuildValue("IN", frame->index, plain))) Py_CLEAR(list);
    }
    return list;
}

static PyObject *claim(CaptureObject *self, PyObject *arguments) {
    BatchObject *batch;
    PyObject *list;
    struct reuse reuse;
    unsigned long long horizon;
    if (!PyArg_ParseTuple(arguments, "O!O!O&O&K", &BatchType, &batch, &PyList_Type, &list, as_bytes,
                          &reuse.live, as_bytes, &reuse.banned, &horizon))
        return NULL;
    struct array segments = {0}, frames = {0};
    PyObject *result = NULL;
    if (parse_segments(list, &segments) && hash_spans(self->hasher, batch->batch.buffer, &batch->batch)) {
        reuse.segments = ARRAY_ITEMS(segments, struct segment);
        reuse.segment_count = ARRAY_COUNT(segments, struct segment);
        reuse.horizon = horizon;
        DECLARE_FAILURE(failure);
        WITHOUT_GIL(dedup_claim(&self->dedup, &reuse, &batch->batch, &frames, &failure));
        result = failure.code ? none_or_raise(&failure) : list_frames(batch, &frames);
    }
    array_free(&segments);
    array_free(&frames);
    return result;
}

static PyObject *fill(CaptureObject *self, PyObject *arguments) {
    BatchObject *batch;
    if (!PyArg_ParseTuple(arguments, "O!", &BatchType, &batch)) return NULL;
    DECLARE_FAILURE(failure);
    bool more = false;
    WITHOUT_GIL(capture_fill(&self->capture, &batch->batch, &more, &failure));
    return bool_or_raise(&failure, more);
}

static PyObject *place_frame(CaptureObject *self, PyObject *arguments) {
    unsigned index, offset, stored;
    struct bytes pack;
    if (!PyArg_ParseTuple(arguments, "IO&II", &index, as_bytes, &pack, &offset, &stored)) return NULL;
    pthread_mutex_lock(&self->capture.lock);
    bool valid = pack.length == PACK_ID_SIZE && index < table_frame_count(self->capture.edits);
    if (valid) {
        struct frame *frame = table_frame(self->capture.edits, index);
        memcpy(frame->pack, pack.data, PACK_ID_SIZE);
        frame->offset = offset, frame->stored = stored;
    }
    pthread_mutex_unlock(&self->capture.lock);
    return valid ? Py_NewRef(Py_None) : PyErr_Format(PyExc_ValueError, "no such frame or pack");
}

static PyObject *next_round(CaptureObject *self, NO_ARGUMENTS) {
    DECLARE_FAILURE(failure);
    bool more;
    WITHOUT_GIL(capture_next_round(&self->capture, &more, &failure));
    return bool_or_raise(&failure, more);
}

static PyObject *finish(CaptureObject *self, NO_ARGUMENTS) {
    DECLARE_FAILURE(failure);
    WITHOUT_GIL(dedup_free(&self->dedup); capture_finish(&self->capture, &failure));
    return failure.code ? none_or_raise(&failure) : PyLong_FromUnsignedLongLong(self->dedup.oldest_stamp);
}

static PyObject *counts(CaptureObject *self, NO_ARGUMENTS) {
    const struct capture *capture = &self->capture;
    return Py_BuildValue("KKK", (unsigned long long)capture->bytes_read,
                         (unsigned long long)capture->bytes_passed,
                         (unsigned long long)capture->bytes_to_read);
}

static PyMethodDef methods[] = {
    METHOD("fill", fill),
    METHOD("claim", claim),
    METHOD("place_frame", place_frame),
    METHOD("next_round", next_round),
    METHOD("finish", finish),
    METHOD("counts", counts),
    {NULL},
};

PyTypeObject CaptureType = {TYPE_OF("Capture", CaptureObject, capture), .tp_new = capture_new,
                            .tp_methods = methods};
