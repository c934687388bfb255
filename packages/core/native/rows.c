/* A table in a mapped file, for rows that come too often to make a system call for each. */
#include "rows.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "crc32.h"
#include "storage.h"

#define CRC_RESIDUE 0x2144df1cu

enum { WINDOW_SIZE = 128 << 10, LONGEST_ROW = 4096 };

typedef struct {
    PyObject_HEAD
    PyObject *path; /* bytes */
    char *window;
    size_t window_start, used; /* offsets in the file */
} Rows;

static void unmap_window(Rows *self) {
    if (self->window) {
        munmap(self->window, WINDOW_SIZE);
        self->window = NULL;
    }
}

/* No descriptor is kept, so a program that closes all of its own cannot disturb this. */
static int move_window(Rows *self) {
    unmap_window(self);
    int file = open(PyBytes_AsString(self->path), O_RDWR | O_CLOEXEC);
    if (file < 0) {
        return errno;
    }
    self->window_start = self->used & ~((size_t)getpagesize() - 1);
    int error = storage_reserve(file, self->window_start, WINDOW_SIZE);
    if (!error) {
        char *window = mmap(NULL, WINDOW_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file,
                            (off_t)self->window_start);
        error = window == MAP_FAILED ? errno : 0;
        self->window = error ? NULL : window;
    }
    if (error && ftruncate(file, (off_t)self->used) != 0) {
        /* That would only have given back what a failed reservation keeps. */
    }
    close(file);
    return error;
}

static PyObject *rows_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *path;
    Py_ssize_t used;
    if (!PyArg_ParseTuple(args, "Sn", &path, &used)) {
        return NULL;
    }
    Rows *self = (Rows *)PyType_GenericAlloc(type, 0);
    if (self) {
        self->path = Py_NewRef(path);
        self->used = (size_t)used;
    }
    return (PyObject *)self;
}

static PyObject *rows_append(PyObject *object, PyObject *row) {
    Rows *self = (Rows *)object;
    char *bytes;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(row, &bytes, &size) < 0) {
        return NULL;
    }
    if (size > LONGEST_ROW) {
        return PyErr_Format(PyExc_ValueError, "a row of %zd bytes is too long", size);
    }
    uint32_t crc = ~CRC_RESIDUE;
    size_t end = self->used + (size_t)size + sizeof crc;
    if ((!self->window || end > self->window_start + WINDOW_SIZE) && (errno = move_window(self))) {
        return PyErr_SetFromErrno(PyExc_OSError);
    }
    for (Py_ssize_t i = 0; i < size; i++) {
        crc = crc >> 8 ^ crc_table[0][(crc ^ (uint8_t)bytes[i]) & 0xff];
    }
    crc = ~crc;
    char *place = self->window + (self->used - self->window_start);
    memcpy(mempcpy(place, bytes, (size_t)size), &crc, sizeof crc);
    self->used = end;
    return Py_NewRef(Py_None);
}

static PyObject *rows_release(PyObject *self, PyObject *Py_UNUSED(unused)) {
    unmap_window((Rows *)self);
    return PyLong_FromSize_t(((Rows *)self)->used);
}

static void rows_dealloc(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    unmap_window((Rows *)self);
    Py_DECREF(((Rows *)self)->path);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyMethodDef methods[] = {
    {"append", rows_append, METH_O, NULL},
    {"release", rows_release, METH_NOARGS, NULL},
    {0},
};

PyType_Spec rows_spec = {
    .name = "stepscope.core._native.Rows",
    .basicsize = sizeof(Rows),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots =
        (PyType_Slot[]){
            {Py_tp_new, rows_new}, {Py_tp_dealloc, rows_dealloc}, {Py_tp_methods, methods}, {0}},
};
