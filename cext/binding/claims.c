/* The methods of every type that hashes and deduplicates batches for a save. */
#include "binding.h"

void claimant_start(ClaimantObject *self, struct table *table, pthread_mutex_t *lock, HasherObject *hasher) {
    self->dedup = (struct dedup){.table = table, .lock = lock, .oldest_stamp = UINT64_MAX};
    self->hasher = hasher->hasher;
}

static bool parse_segments(PyObject *list, struct array *segments) {
    for (Py_ssize_t index = 0; index < PyList_Size(list); index++) {
        int fd;
        unsigned long long hints;
        if (!PyArg_ParseTuple(PyList_GetItem(list, index), "iK", &fd, &hints)) return false;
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

PyObject *claimant_claim(ClaimantObject *self, PyObject *arguments) {
    BatchObject *batch;
    PyObject *list;
    struct reuse reuse;
    unsigned long long horizon;
    if (!PyArg_ParseTuple(arguments, "O!O!O&O&K", BatchType, &batch, &PyList_Type, &list, as_bytes,
                          &reuse.live, as_bytes, &reuse.banned, &horizon))
        return NULL;
    struct array segments = {0}, frames = {0};
    PyObject *result = NULL;
    if (parse_segments(list, &segments)) {
        reuse.segments = ARRAY_ITEMS(segments, struct segment);
        reuse.segment_count = ARRAY_COUNT(segments, struct segment);
        reuse.horizon = horizon;
        DECLARE_FAILURE(failure);
        WITHOUT_GIL(if (batch_hash(&batch->batch, &self->hasher, batch->batch.buffer, &failure))
                        dedup_claim(&self->dedup, &reuse, &batch->batch, &frames, &failure));
        result = failure.code ? none_or_raise(&failure) : list_frames(batch, &frames);
    }
    array_free(&segments);
    array_free(&frames);
    return result;
}

PyObject *claimant_place_frame(ClaimantObject *self, PyObject *arguments) {
    unsigned index, offset, stored;
    struct bytes pack;
    if (!PyArg_ParseTuple(arguments, "IO&II", &index, as_bytes, &pack, &offset, &stored)) return NULL;
    pthread_mutex_lock(self->dedup.lock);
    bool valid = pack.length == PACK_ID_SIZE && index < table_frame_count(self->dedup.table);
    if (valid) {
        struct frame *frame = table_frame(self->dedup.table, index);
        memcpy(frame->pack, pack.data, PACK_ID_SIZE);
        frame->offset = offset, frame->stored = stored;
    }
    pthread_mutex_unlock(self->dedup.lock);
    return valid ? Py_NewRef(Py_None) : PyErr_Format(PyExc_ValueError, "no such frame or pack");
}
