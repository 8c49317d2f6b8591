#include "binding.h"

#include "../manifest/idmap.h"
#include "../manifest/page.h"

static void table_dealloc(TableObject *self) {
    table_free(&self->table);
    free_object(self);
}

static Py_ssize_t length(PyObject *self) { return table_count(&((TableObject *)self)->table); }

static bool check_range(const struct table *table, Py_ssize_t start, Py_ssize_t stop) {
    if (start >= 0 && start <= stop && stop <= table_count(table)) return true;
    return PyErr_Format(PyExc_IndexError, "no such entry");
}

static const struct entry *entry_at(TableObject *self, Py_ssize_t index) {
    return check_range(&self->table, index, index + 1) ? table_entry(&self->table, index) : NULL;
}

static PyObject *extent_count(TableObject *self, NO_ARGUMENTS) {
    return PyLong_FromUnsignedLong(table_extent_count(&self->table));
}

static PyObject *key(TableObject *self, PyObject *arguments) {
    Py_ssize_t index;
    const struct entry *entry = PyArg_ParseTuple(arguments, "n", &index) ? entry_at(self, index) : NULL;
    return entry ? from_bytes(entry_key(&self->table, entry)) : NULL;
}

static PyObject *entry(TableObject *self, PyObject *arguments) {
    Py_ssize_t index;
    const struct entry *entry = PyArg_ParseTuple(arguments, "n", &index) ? entry_at(self, index) : NULL;
    if (!entry) return NULL;
    const struct table *table = &self->table;
    return Py_BuildValue("NIIILIKNNKII", from_bytes(entry_key(table, entry)), entry->mode, entry->uid,
                         entry->gid, (long long)entry->mtime, entry->mtime_ns,
                         (unsigned long long)entry->size, from_bytes(entry_target(table, entry)),
                         from_bytes(entry_xattrs(table, entry)), (unsigned long long)entry->link_group,
                         entry->link_count, entry->flags);
}

PyObject *from_extent(const struct table *table, const struct extent *extent) {
    return Py_BuildValue("KIIINNI", (unsigned long long)extent->offset, extent->length, extent->skip,
                         extent->chunk_length, from_bytes(bytes_of(extent->id, CHUNK_ID_SIZE)),
                         from_frame(table_frame(table, extent->frame)), extent->frame_offset);
}

static PyObject *extents(TableObject *self, PyObject *arguments) {
    Py_ssize_t index;
    unsigned long long start = 0, stop = UINT64_MAX;
    const struct entry *entry =
        PyArg_ParseTuple(arguments, "n|KK", &index, &start, &stop) ? entry_at(self, index) : NULL;
    PyObject *list = entry ? PyList_New(0) : NULL;
    if (!list) return NULL;
    uint32_t end = entry->first_extent + entry->extent_count;
    for (uint32_t at = start ? table_seek(&self->table, entry, start) : entry->first_extent; list && at < end;
         at++) {
        const struct extent *extent = table_extent(&self->table, at);
        if (extent->offset >= stop) break;
        if (!append_new(list, from_extent(&self->table, extent))) Py_CLEAR(list);
    }
    return list;
}

static PyObject *lower_bound(TableObject *self, PyObject *arguments) {
    struct bytes key;
    if (!PyArg_ParseTuple(arguments, "O&", as_bytes, &key)) return NULL;
    return PyLong_FromUnsignedLong(table_lower_bound(&self->table, key));
}

static PyObject *files_ending_with(TableObject *self, PyObject *arguments) {
    const struct table *table = &self->table;
    PyObject *list;
    if (!PyArg_ParseTuple(arguments, "O!", &PyList_Type, &list)) return NULL;
    Py_ssize_t count = PyList_Size(list);
    struct bytes *endings = PyMem_Calloc(count + 1, sizeof *endings);
    if (!endings) return PyErr_NoMemory();
    PyObject *found = PyList_New(0);
    for (Py_ssize_t at = 0; found && at < count; at++)
        if (!as_bytes(PyList_GetItem(list, at), &endings[at])) Py_CLEAR(found);
    for (uint32_t index = 0; found && index < table_count(table); index++) {
        const struct entry *entry = table_entry(table, index);
        Py_ssize_t at = entry->extent_count ? 0 : count;
        while (at < count && !key_ends_with(entry_key(table, entry), endings[at])) at++;
        if (at < count && !append_new(found, PyLong_FromUnsignedLong(index))) Py_CLEAR(found);
    }
    PyMem_Free(endings);
    return found;
}

static bool check_next_key(const struct table *table, uint32_t index, struct bytes key) {
    if (key_is_valid(key) &&
        (!index || bytes_compare(entry_key(table, table_entry(table, index - 1)), key) < 0))
        return true;
    return PyErr_Format(PyExc_ValueError, "the key is invalid or out of order");
}

static bool append_extent(struct table *table, PyObject *item, uint64_t *end) {
    struct extent extent;
    struct frame frame;
    struct bytes id, pack;
    unsigned long long offset;
    if (!PyArg_ParseTuple(item, "KIIIO&(O&III)I", &offset, &extent.length, &extent.skip, &extent.chunk_length,
                          as_bytes, &id, as_bytes, &pack, &frame.offset, &frame.stored, &frame.plain,
                          &extent.frame_offset))
        return false;
    const struct entry *entry = table_entry(table, table_count(table) - 1);
    if (!S_ISREG(entry->mode) || id.length != CHUNK_ID_SIZE || pack.length != PACK_ID_SIZE || offset < *end ||
        offset > entry->size || !extent.length || extent.length > entry->size - offset ||
        extent.chunk_length > MAX_CHUNK || (uint64_t)extent.skip + extent.length > extent.chunk_length ||
        !frame.stored || frame.stored > MAX_FRAME || frame.plain > MAX_FRAME ||
        (uint64_t)extent.frame_offset + extent.chunk_length > frame.plain)
        return PyErr_Format(PyExc_ValueError, "the extent is invalid or out of order");
    memcpy(extent.id, id.data, CHUNK_ID_SIZE);
    memcpy(frame.pack, pack.data, PACK_ID_SIZE);
    extent.offset = offset;
    *end = offset + extent.length;
    extent.frame = table_add_frame(table, &frame);
    return (extent.frame != NO_INDEX && table_add_extent(table, &extent)) || PyErr_NoMemory();
}

static bool is_storable(const struct entry *entry, struct bytes target, struct bytes xattrs) {
    bool known_type = false;
    for (int kind = RECORD_FILE; kind < RECORD_KINDS; kind++)
        known_type |= record_file_types[kind] == (entry->mode & ~07777u);
    return known_type && entry->mtime_ns < 1000000000 && entry->link_count != 1 &&
           (S_ISREG(entry->mode) ? entry->size <= INT64_MAX : !(entry->flags & ENTRY_ALIGNED)) &&
           !(S_ISDIR(entry->mode) && entry->link_count) && S_ISLNK(entry->mode) == (target.length > 0) &&
           target.length <= MAX_LINK_TARGET && !memchr(target.data, 0, target.length) &&
           xattrs.length <= MAX_XATTRS && xattrs_are_valid(xattrs);
}

static PyObject *append(TableObject *self, PyObject *arguments) {
    struct table *table = &self->table;
    struct entry given = {0};
    struct bytes key, target, xattrs;
    long long mtime;
    unsigned long long size, link_group;
    PyObject *extents;
    if (!PyArg_ParseTuple(arguments, "(O&IIILIKO&O&KII)O!", as_bytes, &key, &given.mode, &given.uid,
                          &given.gid, &mtime, &given.mtime_ns, &size, as_bytes, &target, as_bytes, &xattrs,
                          &link_group, &given.link_count, &given.flags, &PyList_Type, &extents) ||
        !check_next_key(table, table_count(table), key))
        return NULL;
    given.mtime = mtime, given.size = size, given.link_group = link_group;
    if (!(given.flags & ENTRY_DELETE) && !is_storable(&given, target, xattrs))
        return PyErr_Format(PyExc_ValueError, "the entry's metadata is invalid");
    struct entry *entry = table_add_entry(table, key);
    if (!entry) return PyErr_NoMemory();
    given.key = entry->key, given.key_length = entry->key_length, given.first_extent = entry->first_extent;
    *entry = given;
    if (!table_set_blob(table, entry, target, xattrs)) return PyErr_NoMemory();
    uint64_t end = 0;
    for (Py_ssize_t index = 0; index < PyList_Size(extents); index++)
        if (!append_extent(table, PyList_GetItem(extents, index), &end)) return NULL;
    return Py_NewRef(Py_None);
}

static PyObject *rename_last(TableObject *self, PyObject *arguments) {
    struct table *table = &self->table;
    struct bytes key;
    Py_ssize_t last = (Py_ssize_t)table_count(table) - 1;
    if (!PyArg_ParseTuple(arguments, "O&", as_bytes, &key) || !entry_at(self, last) ||
        !check_next_key(table, last, key))
        return NULL;
    if (!array_append(&table->keys, key.data, key.length)) return PyErr_NoMemory();
    table_entry(table, last)->key = table->keys.size - key.length;
    table_entry(table, last)->key_length = key.length;
    return Py_NewRef(Py_None);
}

static PyObject *extend(TableObject *self, PyObject *arguments) {
    TableObject *from;
    Py_ssize_t start, stop;
    if (!PyArg_ParseTuple(arguments, "O!nn", TableType, &from, &start, &stop) ||
        !check_range(&from->table, start, stop))
        return NULL;
    if (start < stop && !check_next_key(&self->table, table_count(&self->table),
                                        entry_key(&from->table, table_entry(&from->table, start))))
        return NULL;
    bool done;
    WITHOUT_GIL(done = table_copy_entries(&self->table, &from->table, start, stop));
    return done ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static PyObject *edited(TableObject *self, PyObject *arguments) {
    TableObject *edits;
    Py_ssize_t start, stop;
    if (!PyArg_ParseTuple(arguments, "O!nn", TableType, &edits, &start, &stop) ||
        !check_range(&edits->table, start, stop))
        return NULL;
    TableObject *result = (TableObject *)PyType_GenericNew(TableType, NULL, NULL);
    if (!result) return NULL;
    DECLARE_FAILURE(failure);
    WITHOUT_GIL(table_merge(&result->table, &self->table, &edits->table, start, stop, &failure));
    if (!failure.code) return (PyObject *)result;
    Py_DECREF(result);
    return none_or_raise(&failure);
}

static PyObject *has_edit_flags(TableObject *self, NO_ARGUMENTS) {
    for (uint32_t index = 0; index < table_count(&self->table); index++)
        if (table_entry(&self->table, index)->flags & (ENTRY_DELETE | ENTRY_SAME_DATA))
            return PyBool_FromLong(true);
    return PyBool_FromLong(false);
}

static PyObject *shift_ids(TableObject *self, PyObject *arguments) {
    PyObject *list;
    if (!PyArg_ParseTuple(arguments, "O!", &PyList_Type, &list)) return NULL;
    Py_ssize_t count = PyList_Size(list);
    struct id_range *ranges = PyMem_Calloc(count + 1, sizeof *ranges);
    if (!ranges) return PyErr_NoMemory();
    bool done = true;
    for (Py_ssize_t index = 0; done && index < count; index++)
        done = PyArg_ParseTuple(PyList_GetItem(list, index), "III", &ranges[index].from, &ranges[index].to,
                                &ranges[index].count);
    if (done && count) WITHOUT_GIL(idmap_shift(&self->table, ranges, count));
    PyMem_Free(ranges);
    return done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *add_page(TableObject *self, PyObject *arguments) {
    struct bytes content, placement, first_key;
    unsigned long long first_offset;
    if (!PyArg_ParseTuple(arguments, "O&O&O&K", as_bytes, &content, as_bytes, &placement, as_bytes,
                          &first_key, &first_offset))
        return NULL;
    DECLARE_FAILURE(failure);
    WITHOUT_GIL(page_decode(&self->table, content, placement, first_key, first_offset, &failure));
    return none_or_raise(&failure);
}

static PyObject *encode_page(TableObject *self, PyObject *arguments) {
    struct page_position position;
    if (!PyArg_ParseTuple(arguments, "(II)", &position.entry, &position.extent)) return NULL;
    const struct entry *first = entry_at(self, position.entry);
    if (!first) return NULL;
    if (position.extent && position.extent >= first->extent_count)
        return PyErr_Format(PyExc_IndexError, "no such extent");
    struct page page = {0};
    bool done;
    WITHOUT_GIL(done = page_encode(&self->table, &position, &page));
    PyObject *result =
        !done ? PyErr_NoMemory()
              : Py_BuildValue("NNNNKKK(II)", from_array(&page.content), from_array(&page.placement),
                              from_array(&page.usage), from_bytes(entry_key(&self->table, first)),
                              (unsigned long long)page.first_offset, (unsigned long long)page.entries,
                              (unsigned long long)page.file_bytes, position.entry, position.extent);
    page_free(&page);
    return result;
}

static PyMethodDef methods[] = {
    METHOD("extent_count", extent_count),
    METHOD("key", key),
    METHOD("entry", entry),
    METHOD("extents", extents),
    METHOD("lower_bound", lower_bound),
    METHOD("files_ending_with", files_ending_with),
    METHOD("append", append),
    METHOD("rename_last", rename_last),
    METHOD("extend", extend),
    METHOD("edited", edited),
    METHOD("has_edit_flags", has_edit_flags),
    METHOD("shift_ids", shift_ids),
    METHOD("add_page", add_page),
    METHOD("encode_page", encode_page),
    {NULL},
};

DEFINE_TYPE(Table, "Table", TableObject, SLOT(Py_tp_dealloc, table_dealloc),
            SLOT(Py_tp_new, PyType_GenericNew), SLOT(Py_tp_methods, methods), SLOT(Py_sq_length, length));
