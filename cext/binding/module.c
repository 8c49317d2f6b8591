/* The module, its free functions and the conversions that the types share. */
#include "binding.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "../base/base85.h"
#include "../chunk/segment.h"
#include "../manifest/page.h"
#include "../scan/changes.h"

PyObject *FailureError;

void free_object(void *self) {
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    PyObject_Free(self);
    Py_DECREF(type);
}

PyObject *none_or_raise(const struct failure *failure) {
    if (!failure->code) return Py_NewRef(Py_None);
    if (failure->code == ENOMEM) return PyErr_NoMemory();
    PyObject *details = Py_BuildValue("isN", failure->code, failure->what,
                                      from_bytes(bytes_of(failure->path, failure->path_length)));
    if (details) PyErr_SetObject(FailureError, details);
    Py_XDECREF(details);
    return NULL;
}

PyObject *bool_or_raise(const struct failure *failure, bool value) {
    return failure->code ? none_or_raise(failure) : PyBool_FromLong(value);
}

int as_bytes(PyObject *object, void *bytes) {
    char *data;
    Py_ssize_t length;
    if (PyBytes_AsStringAndSize(object, &data, &length)) return 0;
    *(struct bytes *)bytes = bytes_of(data, length);
    return 1;
}

PyObject *from_bytes(struct bytes bytes) {
    return PyBytes_FromStringAndSize((const char *)bytes.data, bytes.length);
}

PyObject *path_of_key(struct bytes key) {
    struct array path = {0};
    PyObject *result = key_to_path(key, &path) ? from_array(&path) : PyErr_NoMemory();
    array_free(&path);
    return result;
}

bool append_new(PyObject *list, PyObject *item) {
    bool done = item && !PyList_Append(list, item);
    Py_XDECREF(item);
    return done;
}

bool load_chunker(struct chunker *chunker, struct bytes gear) {
    if (gear.length != sizeof chunker->gear)
        return PyErr_SetString(PyExc_ValueError, "a gear table is 2048 bytes"), false;
    for (size_t index = 0; index < 256; index++) chunker->gear[index] = load_u64(gear.data + index * 8);
    return true;
}

static PyObject *cut(PyObject *Py_UNUSED(module), PyObject *arguments) {
    struct bytes gear, data;
    unsigned long long offset;
    int aligned, last;
    struct chunker chunker;
    if (!PyArg_ParseTuple(arguments, "O&O&Kpp", as_bytes, &gear, as_bytes, &data, &offset, &aligned, &last) ||
        !load_chunker(&chunker, gear))
        return NULL;
    if (data.length > UINT32_MAX) return PyErr_Format(PyExc_ValueError, "the piece is too long");
    struct piece piece = {data.data, 0, data.length, offset, aligned, last, 0};
    struct array spans = {0};
    size_t consumed;
    WITHOUT_GIL(consumed = chunker_cut(&chunker, &piece, &spans));
    PyObject *list = spans.failed ? PyErr_NoMemory() : PyList_New(0);
    for (size_t index = 0; list && index < ARRAY_COUNT(spans, struct span); index++) {
        const struct span *span = ARRAY_ITEMS(spans, struct span) + index;
        if (!append_new(list, Py_BuildValue("KI", (unsigned long long)span->offset, span->length)))
            Py_CLEAR(list);
    }
    array_free(&spans);
    return list ? Py_BuildValue("Nn", list, (Py_ssize_t)consumed) : NULL;
}

static PyObject *link_group(PyObject *Py_UNUSED(module), PyObject *arguments) {
    struct bytes key;
    unsigned count;
    if (!PyArg_ParseTuple(arguments, "O&I", as_bytes, &key, &count)) return NULL;
    return PyLong_FromUnsignedLongLong(link_group_of(bytes_hash(key), count));
}

static PyObject *git_base85(PyObject *Py_UNUSED(module), PyObject *arguments) {
    struct bytes data;
    if (!PyArg_ParseTuple(arguments, "O&", as_bytes, &data)) return NULL;
    PyObject *lines = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)base85_size(data.length));
    if (lines) base85_lines(data.data, data.length, PyBytes_AsString(lines));
    return lines;
}

static PyObject *is_ignored(PyObject *Py_UNUSED(module), PyObject *arguments) {
    struct bytes text, path;
    int is_directory;
    if (!PyArg_ParseTuple(arguments, "O&O&p", as_bytes, &text, as_bytes, &path, &is_directory)) return NULL;
    struct rules rules = {0};
    PyObject *result = rules_parse(&rules, text)
                           ? PyBool_FromLong(rules_judge(&rules, path, is_directory) == VERDICT_IGNORED)
                           : PyErr_NoMemory();
    rules_free(&rules);
    return result;
}

static PyObject *starts_page(PyObject *Py_UNUSED(module), PyObject *arguments) {
    struct bytes key;
    return PyArg_ParseTuple(arguments, "O&", as_bytes, &key) ? PyBool_FromLong(key_starts_page(key)) : NULL;
}

static PyObject *write_segment(PyObject *Py_UNUSED(module), PyObject *arguments) {
    struct segment out;
    TableObject *table;
    unsigned start, stop;
    unsigned long long stamp;
    if (!PyArg_ParseTuple(arguments, "iO!IIK", &out.fd, TableType, &table, &start, &stop, &stamp))
        return NULL;
    if (start > stop || stop > table_extent_count(&table->table))
        return PyErr_Format(PyExc_IndexError, "no such extents");
    DECLARE_FAILURE(failure);
    WITHOUT_GIL(segment_write(&out, &table->table, start, stop, stamp, &failure));
    return failure.code ? none_or_raise(&failure) : PyLong_FromUnsignedLongLong(out.hints);
}

static PyObject *merge_segments(PyObject *Py_UNUSED(module), PyObject *arguments) {
    struct segment out, a = {0}, b = {0};
    struct bytes dead;
    if (!PyArg_ParseTuple(arguments, "iiiO&", &out.fd, &a.fd, &b.fd, as_bytes, &dead)) return NULL;
    DECLARE_FAILURE(failure);
    WITHOUT_GIL(segment_merge(&out, &a, &b, dead, &failure));
    return failure.code ? none_or_raise(&failure) : PyLong_FromUnsignedLongLong(out.hints);
}

static PyObject *swap_spill_folder(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *folder;
    if (!PyArg_ParseTuple(arguments, "y", &folder)) return NULL;
    PyObject *before = PyBytes_FromString(array_spill_folder());
    if (before) array_set_spill_folder(folder);
    return before;
}

static PyObject *configure_spill(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *folder;
    Py_ssize_t threshold;
    if (!PyArg_ParseTuple(arguments, "yn", &folder, &threshold)) return NULL;
    array_configure_spill(folder, threshold);
    return Py_NewRef(Py_None);
}

static PyObject *file_system_type(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int fd, result;
    if (!PyArg_ParseTuple(arguments, "i", &fd)) return NULL;
    struct statfs status;
    WITHOUT_GIL(result = fstatfs(fd, &status));
    return result ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromUnsignedLong((uint32_t)status.f_type);
}

static PyObject *real_path(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *path;
    char real[PATH_MAX], *found;
    if (!PyArg_ParseTuple(arguments, "y", &path)) return NULL;
    WITHOUT_GIL(found = realpath(path, real));
    return found ? PyUnicode_DecodeFSDefault(found) : Py_NewRef(Py_None);
}

static PyObject *sync_file_system(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int fd, result;
    if (!PyArg_ParseTuple(arguments, "i", &fd)) return NULL;
    WITHOUT_GIL(result = syncfs(fd));
    return result ? PyErr_SetFromErrno(PyExc_OSError) : Py_NewRef(Py_None);
}

static PyObject *add_atomically(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer table;
    Py_ssize_t index;
    unsigned long long amount;
    if (!PyArg_ParseTuple(arguments, "w*nK", &table, &index, &amount)) return NULL;
    uint64_t *numbers = table.buf;
    PyObject *sum =
        (size_t)index < table.len / sizeof *numbers && (uintptr_t)numbers % sizeof *numbers == 0
            ? PyLong_FromUnsignedLongLong(__atomic_add_fetch(numbers + index, amount, __ATOMIC_RELAXED))
            : PyErr_Format(PyExc_IndexError, "no such number");
    PyBuffer_Release(&table);
    return sum;
}

static PyMethodDef functions[] = {
    METHOD("cut", cut),
    METHOD("link_group", link_group),
    METHOD("git_base85", git_base85),
    METHOD("is_ignored", is_ignored),
    METHOD("starts_page", starts_page),
    METHOD("write_segment", write_segment),
    METHOD("merge_segments", merge_segments),
    METHOD("swap_spill_folder", swap_spill_folder),
    METHOD("configure_spill", configure_spill),
    METHOD("file_system_type", file_system_type),
    METHOD("real_path", real_path),
    METHOD("sync_file_system", sync_file_system),
    METHOD("add_atomically", add_atomically),
    {NULL},
};

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type) {
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && !PyModule_AddType(module, *type);
}

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "vhs._core", .m_size = -1,
                                        .m_methods = functions};

PyMODINIT_FUNC PyInit__core(void) {
#define CONSTANT(name) \
    {                  \
        #name, name    \
    }
    static const struct {
        const char *name;
        long value;
    } constants[] = {
        CONSTANT(FAILURE_MALFORMED),
        CONSTANT(FAILURE_REFUSED),
        CONSTANT(ENTRY_ALIGNED),
        CONSTANT(ENTRY_PARTIAL),
        CONSTANT(ENTRY_DELETE),
        CONSTANT(ENTRY_SAME_DATA),
        CONSTANT(NODE_MOUNT),
        CONSTANT(NODE_OWN),
        CONSTANT(NODE_SOCKET),
        CONSTANT(NODE_DISTURBED),
        CONSTANT(NODE_WHITEOUT),
        CONSTANT(NODE_RENAMED),
        CONSTANT(LAYER_TOUCHED),
        CONSTANT(LAYER_REPLACED),
        CONSTANT(LAYER_UNCOVERED),
        CONSTANT(LAYER_MOVED),
        CONSTANT(TRUST_NEVER),
        CONSTANT(TRUST_LEASE),
        CONSTANT(TRUST_FLUSH),
        CONSTANT(MAX_FRAME),
        CONSTANT(MAX_KEY),
        CONSTANT(MAX_CHUNK),
        CONSTANT(NODE_EXCLUDED),
        CONSTANT(MAX_IGNORE_BYTES),
        CONSTANT(IGNORE_FILE_OVERHEAD),
    };
    PyObject *module = PyModule_Create(&definition);
    if (!module) return NULL;
    FailureError = PyErr_NewException("vhs._core.Failure", NULL, NULL);
    bool done =
        !PyModule_AddObjectRef(module, "Failure", FailureError) &&
        !PyModule_AddFunctions(module, mount_functions) && !PyModule_AddFunctions(module, layer_functions) &&
        !PyModule_AddFunctions(module, page_functions) && !PyModule_AddFunctions(module, erofs_functions);
#define ADD_TYPE(Name) done = done && add_type(module, &Name##Spec, &Name##Type);
    EACH_TYPE(ADD_TYPE)
    for (size_t index = 0; done && index < Py_ARRAY_LENGTH(constants); index++)
        done = !PyModule_AddIntConstant(module, constants[index].name, constants[index].value);
    if (!done) Py_CLEAR(module);
    return module;
}
