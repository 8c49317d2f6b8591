#include "binding.h"

#include <sys/sysmacros.h>

#include "../save/patch.h"

static void walk_dealloc(WalkObject *self) {
    walk_free(&self->walk);
    PyBuffer_Release(&self->cached_nodes);
    PyBuffer_Release(&self->cached_names);
    Py_XDECREF(self->guide);
    Py_XDECREF(self->find_rules);
    Py_XDECREF(self->written);
    free_object(self);
}

static bool set_origins(struct source *source, PyObject *list) {
    source->count = PyList_Size(list);
    if (!source->count) return PyErr_Format(PyExc_ValueError, "a walk needs an origin");
    if (!(source->origins = calloc(source->count, sizeof *source->origins))) return PyErr_NoMemory();
    for (size_t index = 0; index < source->count; index++) {
        struct origin *origin = source->origins + index;
        struct bytes name;
        int trust;
        if (!PyArg_ParseTuple(PyList_GetItem(list, index), "O&ii", as_bytes, &name, &origin->fd, &trust))
            return false;
        if (!name_is_valid(name) && (name.length || source->count > 1))
            return PyErr_Format(PyExc_ValueError, "an origin's name is invalid");
        memcpy(origin->name, name.data, name.length);
        origin->trust = trust;
        if (index && strcmp(origin[-1].name, origin->name) >= 0)
            return PyErr_Format(PyExc_ValueError, "origins must be sorted");
    }
    return true;
}

static bool set_own(struct walk *walk, PyObject *list) {
    for (Py_ssize_t index = 0; index < PyList_Size(list); index++) {
        unsigned long long device, inode;
        if (!PyArg_ParseTuple(PyList_GetItem(list, index), "KK", &device, &inode)) return false;
        struct file_id id = {inode, major(device) << 20 | minor(device)};
        if (!array_append(&walk->own, &id, sizeof id)) return PyErr_NoMemory();
    }
    return true;
}

static bool set_ignore_files(struct walk *walk, PyObject *list) {
    for (Py_ssize_t index = 0; list && index < PyList_Size(list); index++) {
        struct bytes directory, text;
        if (!PyArg_ParseTuple(PyList_GetItem(list, index), "O&O&", as_bytes, &directory, as_bytes, &text))
            return false;
        if (!walk_add_ignore_file(walk, directory, text)) return PyErr_NoMemory();
    }
    return true;
}

static bool set_keys(struct key_set *set, PyObject *bounds) {
    for (Py_ssize_t index = 0; bounds && index < PyList_Size(bounds); index++) {
        struct bytes bound;
        if (!as_bytes(PyList_GetItem(bounds, index), &bound)) return false;
        if (index && bytes_compare(key_set_bound(set, index - 1), bound) >= 0)
            return PyErr_Format(PyExc_ValueError, "bounds must be sorted");
        if (!key_set_add_bound(set, bound)) return PyErr_NoMemory();
    }
    return true;
}

static bool set_written(WalkObject *self, PyObject *by_name) {
    if (!(self->written = PyDict_Copy(by_name))) return false;
    const struct source *source = &self->walk.source;
    for (struct origin *origin = source->origins; origin < source->origins + source->count; origin++) {
        PyObject *name = PyBytes_FromString(origin->name);
        if (!name) return false;
        PyObject *ranges = PyDict_GetItem(self->written, name);
        Py_DECREF(name);
        if (ranges && !as_bytes(ranges, &origin->written)) return false;
        if (!ranges_are_valid(origin->written))
            return PyErr_Format(PyExc_ValueError, "the ranges are invalid");
    }
    return true;
}

/* Called inside `step`, whose thread therefore gets any exception. */
static bool call_find_rules(void *function, struct bytes path, int fd, bool has_own, bool marked,
                            struct array *text) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = PyObject_CallFunction(function, "NiNN", from_bytes(path), fd, PyBool_FromLong(has_own),
                                             PyBool_FromLong(marked));
    struct bytes given;
    bool done = result && (result == Py_None ||
                           (as_bytes(result, &given) && array_append(text, given.data, given.length)));
    Py_XDECREF(result);
    PyGILState_Release(state);
    return done;
}

static void set_cached(WalkObject *self) {
    struct listing cached = {
        .nodes = {.data = self->cached_nodes.buf, .size = self->cached_nodes.len},
        .names = {.data = self->cached_names.buf, .size = self->cached_names.len},
    };
    if ((uintptr_t)cached.nodes.data % _Alignof(struct node) == 0 && listing_is_valid(&cached))
        self->cached = cached;
    self->walk.cached = &self->cached;
}

static bool configure(WalkObject *self, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"origins",
                            "cached_nodes",
                            "cached_names",
                            "metadata_known",
                            "own",
                            "excludes",
                            "guide",
                            "ignore_files",
                            "keep",
                            "unlock",
                            "written",
                            "find_rules",
                            "skip_ignore_files",
                            "is_layer",
                            "only",
                            "vouched",
                            NULL};
    struct walk *walk = &self->walk;
    PyObject *origins, *own, *ignore_files = NULL, *written = NULL, *find_rules = Py_None;
    PyObject *only = NULL, *vouched = NULL;
    TargetObject *guide = NULL;
    struct bytes excludes, keep = bytes_of(NULL, 0);
    int metadata_known, unlock = false, skip_ignore_files = false, is_layer = false;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O!y*y*pO!O&|O!O!O&pO!OppO!O!", names, &PyList_Type,
                                     &origins, &self->cached_nodes, &self->cached_names, &metadata_known,
                                     &PyList_Type, &own, as_bytes, &excludes, TargetType, &guide,
                                     &PyList_Type, &ignore_files, as_bytes, &keep, &unlock, &PyDict_Type,
                                     &written, &find_rules, &skip_ignore_files, &is_layer, &PyList_Type,
                                     &only, &PyList_Type, &vouched))
        return false;
    self->guide = Py_XNewRef((PyObject *)guide);
    walk->guide = guide ? &guide->target.result : NULL;
    walk->known_flags = metadata_known ? NODE_KNOWN : NODE_DATA_KNOWN;
    walk->unlock = unlock;
    walk->is_layer = is_layer;
    walk->skip_ignore_files = skip_ignore_files;
    walk->rules_context = self->find_rules = Py_NewRef(find_rules);
    walk->find_rules = find_rules == Py_None ? NULL : call_find_rules;
    if (!rules_parse(&walk->excludes, excludes) || !rules_parse(&walk->keep, keep)) return PyErr_NoMemory();
    return set_origins(&walk->source, origins) && set_own(walk, own) && set_keys(&walk->only, only) &&
           set_keys(&walk->vouched, vouched) && set_ignore_files(walk, ignore_files) &&
           (!written || set_written(self, written));
}

static PyObject *walk_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    WalkObject *self = (WalkObject *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    DECLARE_FAILURE(failure);
    bool done = configure(self, arguments, keywords);
    if (done) WITHOUT_GIL(set_cached(self); done = walk_start(&self->walk, &failure));
    if (done) return (PyObject *)self;
    Py_DECREF(self);
    return failure.code ? none_or_raise(&failure) : NULL;
}

static PyObject *step(WalkObject *self, NO_ARGUMENTS) {
    DECLARE_FAILURE(failure);
    bool more;
    WITHOUT_GIL(walk_step(&self->walk, &more, &failure));
    return PyErr_Occurred() ? NULL : bool_or_raise(&failure, more);
}

static PyObject *count(WalkObject *self, NO_ARGUMENTS) {
    pthread_mutex_lock(&self->walk.lock);
    uint32_t count = listing_count(&self->walk.found);
    pthread_mutex_unlock(&self->walk.lock);
    return PyLong_FromUnsignedLong(count);
}

static PyObject *has_cache(WalkObject *self, NO_ARGUMENTS) {
    return PyBool_FromLong(listing_count(&self->cached));
}

static PyObject *listing(WalkObject *self, NO_ARGUMENTS) {
    return views_of_listing((PyObject *)self, &self->walk.found);
}

static PyObject *ignore_files(WalkObject *self, NO_ARGUMENTS) {
    PyObject *list = PyList_New(0);
    for (size_t index = 0; list && index < ARRAY_COUNT(self->walk.ignore_files, struct ignore_file *);
         index++) {
        const struct ignore_file *file = ARRAY_ITEMS(self->walk.ignore_files, struct ignore_file *)[index];
        if (!append_new(list,
                        Py_BuildValue("NN", from_array(&file->directory), from_array(&file->rules.text))))
            Py_CLEAR(list);
    }
    return list;
}

struct notes {
    PyObject *list;
    unsigned wanted;
};

static bool add_note(void *context, struct bytes key, struct node *node, struct node *Py_UNUSED(other)) {
    struct notes *notes = context;
    uint32_t flags = node->flags & notes->wanted;
    return !flags || append_new(notes->list, Py_BuildValue("NI", path_of_key(key), flags));
}

static PyObject *notes(WalkObject *self, PyObject *arguments) {
    struct notes notes = {NULL, NODE_MOUNT | NODE_OWN | NODE_SOCKET | NODE_DISTURBED};
    if (!PyArg_ParseTuple(arguments, "|I", &notes.wanted)) return NULL;
    const struct listing *found = &self->walk.found;
    uint32_t flags = 0;
    for (uint32_t index = 0; index < listing_count(found); index++)
        flags |= listing_node(found, index)->flags;
    notes.list = PyList_New(0);
    DECLARE_FAILURE(failure);
    if (!notes.list || !(flags & notes.wanted) ||
        listings_visit(found, &(struct listing){0}, add_note, &notes, &failure))
        return notes.list;
    Py_DECREF(notes.list);
    return PyErr_NoMemory();
}

static bool add_change(void *list, struct bytes key, enum layer_change change) {
    return append_new(list, Py_BuildValue("Ni", from_bytes(key), (int)change));
}

static PyObject *layer_changes(WalkObject *self, NO_ARGUMENTS) {
    DECLARE_FAILURE(failure);
    PyObject *list = PyList_New(0);
    if (!list || layer_visit_changes(&self->walk, add_change, list, &failure)) return list;
    Py_DECREF(list);
    return PyErr_NoMemory();
}

static PyObject *read_marks_again(WalkObject *self, PyObject *arguments) {
    int everything;
    if (!PyArg_ParseTuple(arguments, "p", &everything)) return NULL;
    WITHOUT_GIL(layer_read_marks_again(&self->walk, everything));
    return Py_NewRef(Py_None);
}

static PyObject *summary(WalkObject *self, NO_ARGUMENTS) {
    DECLARE_FAILURE(failure);
    struct layer_summary summary;
    bool done;
    WITHOUT_GIL(done = layer_summarise(&self->walk, &summary, &failure));
    if (!done) return none_or_raise(&failure);
    return Py_BuildValue("KLL", (unsigned long long)summary.digest, (long long)summary.newest_ctime,
                         (long long)summary.last_write);
}

struct dirty_files {
    PyObject *list;
    long long since;
    Py_ssize_t most;
};

static bool add_dirty_file(void *context, struct bytes key, struct node *node,
                           struct node *Py_UNUSED(other)) {
    struct dirty_files *files = context;
    return !layer_may_be_dirty(node, files->since) || PyList_Size(files->list) >= files->most ||
           append_new(files->list, path_of_key(key));
}

static PyObject *dirty_files(WalkObject *self, PyObject *arguments) {
    struct dirty_files files;
    if (!PyArg_ParseTuple(arguments, "Ln", &files.since, &files.most)) return NULL;
    DECLARE_FAILURE(failure);
    if (!(files.list = PyList_New(0)) ||
        listings_visit(&self->walk.found, &(struct listing){0}, add_dirty_file, &files, &failure))
        return files.list;
    Py_DECREF(files.list);
    return PyErr_NoMemory();
}

static PyMethodDef methods[] = {
    METHOD("step", step),
    METHOD("count", count),
    METHOD("has_cache", has_cache),
    METHOD("listing", listing),
    METHOD("ignore_files", ignore_files),
    METHOD("notes", notes),
    METHOD("layer_changes", layer_changes),
    METHOD("read_marks_again", read_marks_again),
    METHOD("summary", summary),
    METHOD("dirty_files", dirty_files),
    {NULL},
};

DEFINE_TYPE(Walk, "Walk", WalkObject, SLOT(Py_tp_dealloc, walk_dealloc), SLOT(Py_tp_new, walk_new),
            SLOT(Py_tp_methods, methods));
