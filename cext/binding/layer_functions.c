/* Functions for saving a layer over a stored snapshot: a patch to a file, or an overlay's upper directory. */
#include "binding.h"

#include "../save/stage.h"

static PyObject *raise_errno(int error) {
    errno = error;
    return error == ENOMEM ? PyErr_NoMemory() : PyErr_SetFromErrno(PyExc_OSError);
}

/* Frees `ranges`. */
static PyObject *ranges_or_raise(int error, struct array *ranges) {
    PyObject *result = error ? raise_errno(error) : from_array(ranges);
    array_free(ranges);
    return result;
}

static PyObject *data_ranges(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int fd, error;
    if (!PyArg_ParseTuple(arguments, "i", &fd)) return NULL;
    struct array ranges = {0};
    WITHOUT_GIL(error = ranges_of_data(fd, &ranges));
    return ranges_or_raise(error, &ranges);
}

static PyObject *private_pages(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int pagemap, error;
    unsigned long long address, start, end;
    if (!PyArg_ParseTuple(arguments, "iKKK", &pagemap, &address, &start, &end)) return NULL;
    struct array ranges = {0};
    WITHOUT_GIL(error = stage_private_pages(pagemap, address, (struct range){start, end}, &ranges));
    return ranges_or_raise(error, &ranges);
}

static PyObject *copy_ranges(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int from, to, error;
    unsigned long long shift;
    struct bytes ranges;
    if (!PyArg_ParseTuple(arguments, "iKiO&", &from, &shift, &to, as_bytes, &ranges)) return NULL;
    if (!ranges_are_valid(ranges)) return PyErr_Format(PyExc_ValueError, "the ranges are out of order");
    WITHOUT_GIL(error = stage_copy(from, shift, to, ranges));
    return error ? raise_errno(error) : Py_NewRef(Py_None);
}

static PyObject *is_preallocated(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int fd;
    unsigned long long size;
    if (!PyArg_ParseTuple(arguments, "iK", &fd, &size)) return NULL;
    bool found;
    WITHOUT_GIL(found = has_unwritten_blocks(fd, size));
    return PyBool_FromLong(found);
}

/* For the "O&" format: a table and an index in it. */
static int as_version(PyObject *pair, void *version) {
    TableObject *object;
    Py_ssize_t index;
    if (!PyArg_ParseTuple(pair, "O!n", TableType, &object, &index)) return 0;
    if (index < 0 || index >= table_count(&object->table))
        return PyErr_SetString(PyExc_IndexError, "no such entry"), 0;
    *(struct version *)version = (struct version){&object->table, table_entry(&object->table, index)};
    return 1;
}

static PyObject *take_extents(PyObject *Py_UNUSED(module), PyObject *arguments) {
    static const struct entry nothing;
    TableObject *object;
    struct version under, over = {NULL, &nothing};
    struct bytes ranges = bytes_of(NULL, 0);
    if (!PyArg_ParseTuple(arguments, "O!O&|O&O&", TableType, &object, as_version, &under, as_version, &over,
                          as_bytes, &ranges))
        return NULL;
    struct table *table = &object->table;
    const struct entry *last = table_count(table) ? table_entry(table, table_count(table) - 1) : NULL;
    if (!last || last->extent_count || !S_ISREG(last->mode) ||
        (over.table && last->size != over.entry->size) || table == under.table || table == over.table ||
        !ranges_are_valid(ranges))
        return PyErr_Format(PyExc_ValueError, "the extents do not fit the last entry");
    bool done;
    if (under.entry->extent_count + over.entry->extent_count < 1024)
        done = patch_lay(table, under, over, ranges); /* Taking the GIL back would cost more. */
    else
        WITHOUT_GIL(done = patch_lay(table, under, over, ranges));
    return done ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static PyObject *linked_entries(PyObject *Py_UNUSED(module), PyObject *arguments) {
    TableObject *object;
    if (!PyArg_ParseTuple(arguments, "O!", TableType, &object)) return NULL;
    PyObject *list = PyList_New(0);
    for (uint32_t index = 0; list && index < table_count(&object->table); index++)
        if (table_entry(&object->table, index)->link_count &&
            !append_new(list, PyLong_FromUnsignedLong(index)))
            Py_CLEAR(list);
    return list;
}

static PyObject *judge_entries(PyObject *Py_UNUSED(module), PyObject *arguments) {
    TableObject *object;
    Py_ssize_t start, stop, base_length;
    struct bytes text;
    if (!PyArg_ParseTuple(arguments, "O!nnO&n", TableType, &object, &start, &stop, as_bytes, &text,
                          &base_length))
        return NULL;
    const struct table *table = &object->table;
    if (start < 0 || stop > table_count(table) || base_length < 0)
        return PyErr_Format(PyExc_IndexError, "no such entry");
    struct rules rules = {0};
    struct array path = {0};
    PyObject *list = rules_parse(&rules, text) ? PyList_New(0) : PyErr_NoMemory();
    rules.base_length = base_length;
    for (Py_ssize_t index = start; list && index < stop; index++) {
        const struct entry *entry = table_entry(table, index);
        bool done = key_to_path(entry_key(table, entry), &path) || PyErr_NoMemory();
        enum verdict verdict = done && path.size > rules.base_length
                                   ? rules_judge(&rules, bytes_of(path.data, path.size), S_ISDIR(entry->mode))
                                   : VERDICT_NONE;
        if (verdict)
            done = append_new(list, Py_BuildValue("nN", index, PyBool_FromLong(verdict == VERDICT_IGNORED)));
        if (!done) Py_CLEAR(list);
    }
    rules_free(&rules);
    array_free(&path);
    return list;
}

PyMethodDef layer_functions[] = {
    METHOD("data_ranges", data_ranges),     METHOD("is_preallocated", is_preallocated),
    METHOD("take_extents", take_extents),   METHOD("linked_entries", linked_entries),
    METHOD("judge_entries", judge_entries), METHOD("private_pages", private_pages),
    METHOD("copy_ranges", copy_ranges),     {NULL},
};
