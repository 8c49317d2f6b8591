/* What the binding's files share. The binding converts arguments, releases the GIL and keeps alive what
 * the core borrows; vhs/_core.pyi documents it. */
#ifndef VHS_BINDING_H
#define VHS_BINDING_H

/* The stable ABI of 3.11, so that one build serves every Python from then on. Formats with `#` are not
 * used: if they were compiled against 3.13, the earlier ones would refuse them. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include "../chunk/batch.h"
#include "../chunk/dedup.h"
#include "../restore/target.h"
#include "../scan/layer.h"

typedef struct {
    PyObject_HEAD
    struct table table;
} TableObject;

typedef struct {
    PyObject_HEAD
    struct batch batch;
} BatchObject;

typedef struct {
    PyObject_HEAD
    struct hasher hasher;
} HasherObject;

typedef struct {
    PyObject_HEAD
    struct walk walk;
    struct listing cached; /* Points into the two buffers. */
    Py_buffer cached_nodes, cached_names;
    PyObject *guide, *find_rules, *written;
} WalkObject;

typedef struct {
    PyObject_HEAD
    struct target target;
    PyObject *wanted, *walk;
} TargetObject;

/* The first member of each type that has `claim` and `place_frame`. */
typedef struct {
    PyObject_HEAD
    struct dedup dedup;
    struct hasher hasher;
} ClaimantObject;

/* Each type is made from its spec when the module is loaded. */
#define EACH_TYPE(X) \
    X(Table) X(Batch) X(Hasher) X(Intake) X(View) X(Walk) X(Capture) X(Target) X(Objects) X(Gather)
#define DECLARE_TYPE(Name)           \
    extern PyTypeObject *Name##Type; \
    extern PyType_Spec Name##Spec;
EACH_TYPE(DECLARE_TYPE)

extern PyObject *FailureError;
extern PyMethodDef layer_functions[], erofs_functions[], mount_functions[], page_functions[];

#define SLOT(slot, value) {slot, (void *)value}
#define DEFINE_TYPE(Name, name, Object, ...)                                 \
    PyTypeObject *Name##Type;                                                \
    PyType_Spec Name##Spec = {"vhs._core." name, sizeof(Object), 0,          \
                              Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE, \
                              (PyType_Slot[]){__VA_ARGS__, {0}}}
#define METHOD(name, function) {name, (PyCFunction)(void (*)(void))function, METH_VARARGS, NULL}
#define NO_ARGUMENTS PyObject *Py_UNUSED(arguments)

#define WITHOUT_GIL(statement) \
    do {                       \
        Py_BEGIN_ALLOW_THREADS \
        statement;             \
        Py_END_ALLOW_THREADS   \
    } while (0)

/* A `struct failure` whose path buffer is left unwritten. */
#define DECLARE_FAILURE(name) \
    struct failure name;      \
    name.code = 0

/* The last step of each type's dealloc. */
void free_object(void *self);

/* Both return a new reference, or raise the failure if there is one and return NULL. */
PyObject *none_or_raise(const struct failure *failure);
PyObject *bool_or_raise(const struct failure *failure, bool value);

/* For the "O&" format: borrows the contents of a `bytes` object as a `struct bytes`. */
int as_bytes(PyObject *object, void *bytes);
PyObject *from_bytes(struct bytes bytes);
static inline PyObject *from_frame(const struct frame *frame) {
    return Py_BuildValue("NIII", from_bytes(bytes_of(frame->pack, PACK_ID_SIZE)), frame->offset,
                         frame->stored, frame->plain);
}
static inline PyObject *from_array(const struct array *array) {
    return from_bytes(bytes_of(array->data, array->size));
}
PyObject *path_of_key(struct bytes key);
PyObject *from_extent(const struct table *table, const struct extent *extent);
/* Appends to a list and gives up the item, which may be NULL after an error. */
bool append_new(PyObject *list, PyObject *item);

/* A read-only memoryview that keeps `owner` alive. */
PyObject *view_of(PyObject *owner, const void *data, size_t length);
PyObject *views_of_listing(PyObject *owner, const struct listing *listing);

bool load_chunker(struct chunker *chunker, struct bytes gear);

void claimant_start(ClaimantObject *self, struct table *table, pthread_mutex_t *lock, HasherObject *hasher);
PyObject *claimant_claim(ClaimantObject *self, PyObject *arguments);
PyObject *claimant_place_frame(ClaimantObject *self, PyObject *arguments);

#endif
