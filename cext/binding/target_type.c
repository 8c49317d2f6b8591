#include "binding.h"

static void target_dealloc(TargetObject *self) {
    target_free(&self->target);
    Py_XDECREF(self->wanted);
    Py_XDECREF(self->walk);
    free_object(self);
}

static bool mark_partial(struct target *target, PyObject *keys) {
    for (Py_ssize_t at = 0; at < PyList_Size(keys); at++) {
        struct bytes key;
        if (!as_bytes(PyList_GetItem(keys, at), &key)) return false;
        uint32_t index = table_find(target->wanted, key);
        if (index != NO_INDEX) listing_node(&target->result, index)->flags |= NODE_PARTIAL;
    }
    return true;
}

static PyObject *target_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *wanted, *partial;
    int single_file, spares_holders = false;
    if (!PyArg_ParseTuple(arguments, "O!O!p|p", TableType, &wanted, &PyList_Type, &partial, &single_file,
                          &spares_holders))
        return NULL;
    TargetObject *self = (TargetObject *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->wanted = Py_NewRef(wanted);
    self->target.wanted = &((TableObject *)wanted)->table;
    self->target.single_file = single_file;
    self->target.spares_holders = spares_holders;
    DECLARE_FAILURE(failure);
    WITHOUT_GIL(target_start(&self->target, &failure));
    if (!failure.code && mark_partial(&self->target, partial)) return (PyObject *)self;
    Py_DECREF(self);
    return failure.code ? none_or_raise(&failure) : NULL;
}

static PyObject *reconcile(TargetObject *self, PyObject *arguments) {
    WalkObject *walk;
    TableObject *had;
    if (!PyArg_ParseTuple(arguments, "O!O!", WalkType, &walk, TableType, &had)) return NULL;
    /* The walk is over and needs its guide no longer. Letting go avoids a cycle. */
    walk->walk.guide = NULL;
    Py_CLEAR(walk->guide);
    Py_CLEAR(self->walk);
    self->walk = Py_NewRef((PyObject *)walk);
    DECLARE_FAILURE(failure);
    WITHOUT_GIL(target_reconcile(&self->target, &walk->walk, &had->table, &failure));
    return none_or_raise(&failure);
}

static PyObject *new_images(TargetObject *self, PyObject *arguments) {
    unsigned long long least;
    if (!PyArg_ParseTuple(arguments, "K", &least)) return NULL;
    const struct target *target = &self->target;
    PyObject *list = PyList_New(0);
    for (uint32_t index = 1; list && index <= listing_node(&target->result, 0)->child_count; index++) {
        const struct entry *entry = table_entry(target->wanted, index);
        if (!(entry->flags & ENTRY_ALIGNED) || entry->size < least || !entry->extent_count ||
            target_slot(target, index)->action != ACTION_CREATE)
            continue;
        uint32_t sketch[SKETCH_SIZE];
        struct bytes values = bytes_of(sketch, image_sketch(target->wanted, entry, sketch) * sizeof *sketch);
        if (!append_new(list, Py_BuildValue("INN", index, from_bytes(key_name(target_key(target, index))),
                                            from_bytes(values))))
            Py_CLEAR(list);
    }
    return list;
}

static bool check_new_file(const struct target *target, unsigned index) {
    return (index < table_count(target->wanted) && S_ISREG(table_entry(target->wanted, index)->mode) &&
            target_slot(target, index)->action == ACTION_CREATE) ||
           PyErr_Format(PyExc_IndexError, "no such new file");
}

static PyObject *set_donor(TargetObject *self, PyObject *arguments) {
    unsigned index;
    int fd;
    if (!PyArg_ParseTuple(arguments, "Ii", &index, &fd) || !check_new_file(&self->target, index)) return NULL;
    bool taken;
    WITHOUT_GIL(taken = target_set_donor(&self->target, index, fd));
    return PyBool_FromLong(taken);
}

static PyObject *present_bytes(TargetObject *self, PyObject *arguments) {
    unsigned index;
    if (!PyArg_ParseTuple(arguments, "I", &index) || !check_new_file(&self->target, index)) return NULL;
    uint64_t total, present = target_present_bytes(&self->target, index, &total);
    return Py_BuildValue("KK", (unsigned long long)present, (unsigned long long)total);
}

static PyObject *compare(TargetObject *self, PyObject *arguments) {
    BatchObject *batch;
    HasherObject *hasher;
    if (!PyArg_ParseTuple(arguments, "O!O!", BatchType, &batch, HasherType, &hasher)) return NULL;
    DECLARE_FAILURE(failure);
    bool more = false;
    WITHOUT_GIL(target_compare(&self->target, &hasher->hasher, &batch->batch, &more, &failure));
    return bool_or_raise(&failure, more);
}

static PyObject *settle(TargetObject *self, NO_ARGUMENTS) {
    WITHOUT_GIL(target_settle(&self->target));
    return Py_NewRef(Py_None);
}

/* What the plan does to an entry as a user sees it, or NULL if nothing. */
static const char *change_of(const struct target *target, uint32_t index) {
    const struct slot *slot = target_slot(target, index);
    if (slot->action == ACTION_KEEP || slot->action == ACTION_SKIP) return NULL;
    return slot->found == NO_INDEX ? "create" : "update";
}

static PyObject *changes(TargetObject *self, NO_ARGUMENTS) {
    const struct target *target = &self->target;
    PyObject *list = PyList_New(0);
    for (size_t index = 0; list && index < ARRAY_COUNT(target->removals, struct removal); index++) {
        struct bytes key = removal_key(target, ARRAY_ITEMS(target->removals, struct removal) + index);
        if (!append_new(list, Py_BuildValue("Ns", path_of_key(key), "remove"))) Py_CLEAR(list);
    }
    for (uint32_t index = 0; list && index < table_count(target->wanted); index++) {
        const char *change = change_of(target, index);
        if (change && !append_new(list, Py_BuildValue("Ns", path_of_key(target_key(target, index)), change)))
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *count_changes(TargetObject *self, NO_ARGUMENTS) {
    const struct target *target = &self->target;
    Py_ssize_t created = 0, updated = 0;
    for (uint32_t index = 0; index < table_count(target->wanted); index++)
        if (change_of(target, index))
            ++*(target_slot(target, index)->found == NO_INDEX ? &created : &updated);
    return Py_BuildValue("nnn", created, updated, (Py_ssize_t)ARRAY_COUNT(target->removals, struct removal));
}

static PyObject *remove_extras(TargetObject *self, NO_ARGUMENTS) {
    DECLARE_FAILURE(failure);
    bool more;
    WITHOUT_GIL(target_remove(&self->target, &more, &failure));
    return bool_or_raise(&failure, more);
}

static PyObject *run_step(TargetObject *self, PyObject *arguments,
                          bool (*stage)(struct target *, struct batch *, bool *, struct failure *)) {
    BatchObject *batch;
    if (!PyArg_ParseTuple(arguments, "O!", BatchType, &batch)) return NULL;
    DECLARE_FAILURE(failure);
    bool more;
    WITHOUT_GIL(stage(&self->target, &batch->batch, &more, &failure));
    return bool_or_raise(&failure, more);
}

static PyObject *run_whole(TargetObject *self,
                           bool (*stage)(struct target *, struct batch *, struct failure *)) {
    struct batch batch = {0};
    DECLARE_FAILURE(failure);
    WITHOUT_GIL(stage(&self->target, &batch, &failure));
    batch_free(&batch);
    return none_or_raise(&failure);
}

static PyObject *prepare(TargetObject *self, PyObject *arguments) {
    return run_step(self, arguments, target_prepare);
}
static PyObject *close_directories(TargetObject *self, PyObject *arguments) {
    return run_step(self, arguments, target_close);
}
static PyObject *make_links(TargetObject *self, NO_ARGUMENTS) { return run_whole(self, target_link); }
static PyObject *finish(TargetObject *self, NO_ARGUMENTS) { return run_whole(self, target_finish); }

static PyObject *plan(TargetObject *self, NO_ARGUMENTS) {
    DECLARE_FAILURE(failure);
    WITHOUT_GIL(target_plan(&self->target, &failure));
    return failure.code ? none_or_raise(&failure)
                        : PyLong_FromSize_t(ARRAY_COUNT(self->target.frame_order, uint32_t));
}

static bool planned_frame(const struct target *target, Py_ssize_t place, uint32_t *frame) {
    if (place < 0 || (size_t)place >= ARRAY_COUNT(target->frame_order, uint32_t))
        return PyErr_Format(PyExc_IndexError, "no such frame");
    *frame = ARRAY_ITEMS(target->frame_order, uint32_t)[place];
    return true;
}

static PyObject *frame(TargetObject *self, PyObject *arguments) {
    Py_ssize_t place;
    uint32_t index = 0;
    if (!PyArg_ParseTuple(arguments, "n", &place) || !planned_frame(&self->target, place, &index))
        return NULL;
    return from_frame(table_frame(self->target.wanted, index));
}

static PyObject *first_path(TargetObject *self, PyObject *arguments) {
    const struct target *target = &self->target;
    Py_ssize_t place;
    uint32_t index = 0;
    if (!PyArg_ParseTuple(arguments, "n", &place) || !planned_frame(target, place, &index)) return NULL;
    uint32_t extent =
        ARRAY_ITEMS(target->by_frame, uint32_t)[ARRAY_ITEMS(target->frame_starts, uint32_t)[index]];
    return path_of_key(target_key(target, table_extent(target->wanted, extent)->entry));
}

static PyObject *unmatched_uses(TargetObject *self, PyObject *arguments) {
    struct target *target = &self->target;
    Py_ssize_t place;
    BatchObject *object;
    uint32_t index = 0;
    if (!PyArg_ParseTuple(arguments, "nO!", &place, BatchType, &object) ||
        !planned_frame(target, place, &index))
        return NULL;
    const struct batch *batch = &object->batch;
    struct extent_run run = target_extents(target, index);
    if (!batch_count(batch) || batch->ids.size != batch_count(batch) * CHUNK_ID_SIZE ||
        batch_span(batch, 0)->item != *run.at)
        return PyErr_Format(PyExc_ValueError, "the batch did not check this frame");
    PyObject *list = PyList_New(0);
    for (size_t span = 0; list && run.at < run.end; run.at++) {
        const struct extent *extent = table_extent(target->wanted, *run.at);
        /* A span stands for its own extent and for those up to the next span's. */
        if (span + 1 < batch_count(batch) && batch_span(batch, span + 1)->item == *run.at) span++;
        if (!memcmp(extent->id, batch_id(batch, span), CHUNK_ID_SIZE)) continue;
        if (!append_new(list, Py_BuildValue("IINII", extent->frame_offset, extent->chunk_length,
                                            from_bytes(bytes_of(extent->id, CHUNK_ID_SIZE)), extent->skip,
                                            extent->length)))
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *write_frame(TargetObject *self, PyObject *arguments) {
    struct target *target = &self->target;
    Py_ssize_t place;
    Py_buffer plain;
    BatchObject *batch;
    HasherObject *hasher = NULL;
    PyObject *result = NULL;
    uint32_t index = 0;
    if (!PyArg_ParseTuple(arguments, "ny*O!|O!", &place, &plain, BatchType, &batch, HasherType, &hasher))
        return NULL;
    if (planned_frame(target, place, &index)) {
        if (plain.len != table_frame(target->wanted, index)->plain) {
            PyErr_SetString(PyExc_ValueError, "the frame has the wrong length");
        } else {
            DECLARE_FAILURE(failure);
            WITHOUT_GIL(if (!hasher ||
                            target_check(target, index, plain.buf, &hasher->hasher, &batch->batch, &failure))
                            target_write(target, index, plain.buf, &batch->batch, &failure));
            result = none_or_raise(&failure);
        }
    }
    PyBuffer_Release(&plain);
    return result;
}

static PyObject *counts(TargetObject *self, NO_ARGUMENTS) {
    const struct target *target = &self->target;
    return Py_BuildValue("KKK", (unsigned long long)target->bytes_compared,
                         (unsigned long long)target->bytes_written,
                         (unsigned long long)target->bytes_to_write);
}

static PyObject *omitted(TargetObject *self, NO_ARGUMENTS) {
    static const char *names[OMISSIONS] = {"owners", "xattrs", "devices", "modes", "times"};
    PyObject *list = PyList_New(0);
    for (int kind = 0; list && kind < OMISSIONS; kind++) {
        unsigned long long count = self->target.omitted[kind];
        if (count && !append_new(list, Py_BuildValue("sK", names[kind], count))) Py_CLEAR(list);
    }
    return list;
}

static PyObject *listing(TargetObject *self, NO_ARGUMENTS) {
    return views_of_listing((PyObject *)self, &self->target.result);
}

static PyMethodDef methods[] = {
    METHOD("reconcile", reconcile),
    METHOD("new_images", new_images),
    METHOD("set_donor", set_donor),
    METHOD("present_bytes", present_bytes),
    METHOD("compare", compare),
    METHOD("settle", settle),
    METHOD("changes", changes),
    METHOD("count_changes", count_changes),
    METHOD("remove_extras", remove_extras),
    METHOD("prepare", prepare),
    METHOD("plan", plan),
    METHOD("frame", frame),
    METHOD("first_path", first_path),
    METHOD("unmatched_uses", unmatched_uses),
    METHOD("write_frame", write_frame),
    METHOD("make_links", make_links),
    METHOD("close_directories", close_directories),
    METHOD("finish", finish),
    METHOD("counts", counts),
    METHOD("omitted", omitted),
    METHOD("listing", listing),
    {NULL},
};

DEFINE_TYPE(Target, "Target", TargetObject, SLOT(Py_tp_dealloc, target_dealloc), SLOT(Py_tp_new, target_new),
            SLOT(Py_tp_methods, methods));
