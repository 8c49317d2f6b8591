/* Functions for the interior pages of a manifest. */
#include "binding.h"

#include "../manifest/refs.h"

/* Makes a named tuple without its constructor, which is written in Python. Gives up `fields`. */
static PyObject *named(PyTypeObject *type, PyObject *fields) {
    newfunc tuple_new = (newfunc)PyType_GetSlot(&PyTuple_Type, Py_tp_new);
    PyObject *arguments = fields ? PyTuple_Pack(1, fields) : NULL;
    PyObject *result = arguments ? tuple_new(type, arguments, NULL) : NULL;
    if (result) PyObject_GC_UnTrack(result); /* It is in no cycle, and a host keeps tens of thousands. */
    Py_XDECREF(arguments);
    Py_XDECREF(fields);
    return result;
}

static PyObject *fields_of(const struct page_ref *ref, PyObject *frame) {
    return Py_BuildValue("NKNKKOIIKN", from_bytes(ref->first_key), (unsigned long long)ref->first_offset,
                         from_bytes(ref->content_id), (unsigned long long)ref->entries,
                         (unsigned long long)ref->file_bytes, frame, ref->frame_offset, ref->length,
                         (unsigned long long)ref->checksum, from_bytes(ref->usage));
}

static PyObject *decode_refs(PyObject *Py_UNUSED(module), PyObject *arguments) {
    struct ref_list list = {0};
    PyTypeObject *ref_type, *frame_type;
    if (!PyArg_ParseTuple(arguments, "O&O&O!O!", as_bytes, &list.content, as_bytes, &list.placement,
                          &PyType_Type, &ref_type, &PyType_Type, &frame_type))
        return NULL;
    if (!PyType_IsSubtype(ref_type, &PyTuple_Type) || !PyType_IsSubtype(frame_type, &PyTuple_Type))
        return PyErr_Format(PyExc_TypeError, "both types must be tuples");
    DECLARE_FAILURE(failure);
    PyObject *refs = PyList_New(0), *frame = NULL;
    while (refs && (!frame || list.content.length || list.placement.length)) {
        struct frame before = list.ref.frame;
        if (!refs_take(&list, &failure)) {
            Py_CLEAR(refs);
            none_or_raise(&failure);
            break;
        }
        if (!frame || memcmp(&before, &list.ref.frame, sizeof before)) { /* Neighbours mostly share one. */
            Py_XDECREF(frame);
            frame = named(frame_type, from_frame(&list.ref.frame));
        }
        if (!frame || !append_new(refs, named(ref_type, fields_of(&list.ref, frame)))) Py_CLEAR(refs);
    }
    Py_XDECREF(frame);
    return refs;
}

PyMethodDef page_functions[] = {METHOD("decode_refs", decode_refs), {NULL}};
