/* Functions for making the EROFS layers of a mount. */
#include "binding.h"

#include "../mount/erofs.h"
#include "../mount/object_name.h"

static PyObject *write_erofs(PyObject *Py_UNUSED(module), PyObject *arguments) {
    TableObject *table;
    HasherObject *hasher;
    struct bytes id;
    if (!PyArg_ParseTuple(arguments, "O!O!O&", TableType, &table, HasherType, &hasher, as_bytes, &id))
        return NULL;
    if (id.length != EROFS_ID_SIZE) return PyErr_Format(PyExc_ValueError, "an image's ID is 16 bytes");
    struct erofs image = {0};
    DECLARE_FAILURE(failure);
    WITHOUT_GIL(erofs_write(&image, &table->table, &hasher->hasher, id.data, &failure));
    PyObject *result = failure.code
                           ? none_or_raise(&failure)
                           : Py_BuildValue("NKKNN", from_array(&image.bytes), (unsigned long long)image.head,
                                           (unsigned long long)image.gap, from_array(&image.names),
                                           from_array(&image.spellings));
    erofs_free(&image);
    return result;
}

static PyObject *list_object_names(PyObject *Py_UNUSED(module), PyObject *arguments) {
    TableObject *table;
    HasherObject *hasher;
    if (!PyArg_ParseTuple(arguments, "O!O!", TableType, &table, HasherType, &hasher)) return NULL;
    struct array names = {0};
    bool done;
    WITHOUT_GIL(done = object_names(&table->table, &hasher->hasher, &names));
    PyObject *result = done ? from_array(&names) : PyErr_NoMemory();
    array_free(&names);
    return result;
}

static PyObject *first_hidden(PyObject *Py_UNUSED(module), PyObject *arguments) {
    TableObject *object;
    if (!PyArg_ParseTuple(arguments, "O!", TableType, &object)) return NULL;
    for (uint32_t index = 0; index < table_count(&object->table); index++)
        if (passes_for_whiteout(table_entry(&object->table, index))) return PyLong_FromUnsignedLong(index);
    return Py_NewRef(Py_None);
}

/* Compares the rows [old, old_end) of `a` and [new, new_end) of `b`. */
static bool compare_rows(const struct table *a, uint32_t old, uint32_t old_end, const struct table *b,
                         uint32_t new, uint32_t new_end, PyObject *gone, PyObject *changed) {
    bool done = true;
    while (done && (old < old_end || new < new_end)) {
        const struct entry *x = old < old_end ? table_entry(a, old) : NULL;
        const struct entry *y = new < new_end ? table_entry(b, new) : NULL;
        int order = !x ? 1 : !y ? -1 : bytes_compare(entry_key(a, x), entry_key(b, y));
        if (order < 0)
            done = append_new(gone, PyLong_FromUnsignedLong(old));
        else if (order || x->link_group != y->link_group || x->link_count != y->link_count ||
                 !entries_same_metadata(a, x, b, y) || !entries_same_data(a, x, b, y))
            done = append_new(changed, PyLong_FromUnsignedLong(new));
        old += order <= 0;
        new += order >= 0;
    }
    return done;
}

static PyObject *changed_entries(PyObject *Py_UNUSED(module), PyObject *arguments) {
    TableObject *before, *after;
    PyObject *ranges;
    if (!PyArg_ParseTuple(arguments, "O!O!O!", TableType, &before, &PyList_Type, &ranges, TableType, &after))
        return NULL;
    const struct table *a = &before->table, *b = &after->table;
    PyObject *gone = PyList_New(0), *changed = PyList_New(0);
    bool done = gone && changed;
    uint32_t new = 0;
    for (Py_ssize_t index = 0; done && index < PyList_Size(ranges); index++) {
        unsigned start, stop;
        if (!(done = PyArg_Parse(PyList_GetItem(ranges, index), "(II)", &start, &stop))) break;
        if (stop > table_count(a)) stop = table_count(a);
        if (start >= stop) continue;
        struct bytes last = entry_key(a, table_entry(a, stop - 1));
        uint32_t end = table_lower_bound(b, last);
        end += end < table_count(b) && bytes_equal(entry_key(b, table_entry(b, end)), last);
        done = compare_rows(a, start, stop, b, new, end, gone, changed);
        new = end > new ? end : new;
    }
    done = done && compare_rows(a, 0, 0, b, new, table_count(b), gone, changed);
    PyObject *result = done ? PyTuple_Pack(2, gone, changed) : NULL;
    Py_XDECREF(gone);
    Py_XDECREF(changed);
    return result;
}

PyMethodDef erofs_functions[] = {
    METHOD("write_erofs", write_erofs),
    METHOD("object_names", list_object_names),
    METHOD("first_hidden", first_hidden),
    METHOD("changed_entries", changed_entries),
    {NULL},
};
