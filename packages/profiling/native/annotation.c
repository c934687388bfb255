#include "annotation.h"

#include "open_ranges.h"

PyTypeObject *annotation_type;

static Annotation *allocate(PyObject *const *fields, PyObject *payload) {
    Annotation *self = (Annotation *)PyType_GenericAlloc(annotation_type, 0);
    for (int i = 0; self && i < FIELD_COUNT; i++) {
        self->fields[i] = Py_NewRef(i == PAYLOAD ? payload : fields[i]);
    }
    return self;
}

static StepscopeText text_in(PyObject *bytes) {
    return (StepscopeText){PyBytes_AsString(bytes), (size_t)PyBytes_Size(bytes)};
}

static StepscopeLabel *make_label(PyObject *style) {
    PyObject *name, *domain, *category;
    unsigned int number, color;
    StepscopeLabel *label = NULL;
    PyObject *encoded = PyObject_CallMethod(style, "encode", NULL);
    if (encoded && PyArg_ParseTuple(encoded, "SSSII", &name, &domain, &category, &number, &color)) {
        label =
            recorder->label_new(text_in(name), text_in(domain), text_in(category), number, color);
        if (label == NULL) {
            PyErr_NoMemory();
        }
    }
    Py_XDECREF(encoded);
    return label;
}

Annotation *annotation_new(PyObject *const *fields) {
    Annotation *self = allocate(fields, Py_None);
    if (self == NULL) {
        return NULL;
    }
    self->style =
        CALL(hooks.make_style, fields[MESSAGE], fields[COLOR], fields[DOMAIN], fields[CATEGORY]);
    if (self->style == NULL || !(self->domain = PyObject_GetAttrString(self->style, "domain")) ||
        !(self->label = make_label(self->style))) {
        Py_CLEAR(self);
    }
    return self;
}

Annotation *annotation_with_payload(Annotation *base, PyObject *payload) {
    Annotation *self = allocate(base->fields, payload);
    if (self) {
        self->base = (Annotation *)Py_NewRef((PyObject *)base);
        self->style = Py_NewRef(base->style);
        self->domain = Py_NewRef(base->domain);
        self->label = base->label;
    }
    return self;
}

/* A cycle can only run through a mutable payload, which the collector clears. So no tp_clear. */
static int traverse(Annotation *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE((PyObject *)self));
    Py_VISIT(self->fields[PAYLOAD]);
    return 0;
}

static void dealloc(Annotation *self) {
    PyObject_GC_UnTrack(self);
    for (int i = 0; i < FIELD_COUNT; i++) {
        Py_XDECREF(self->fields[i]);
    }
    if (self->label && self->base == NULL) {
        recorder->label_free(self->label);
    }
    Py_XDECREF((PyObject *)self->base);
    Py_XDECREF(self->style);
    Py_XDECREF(self->domain);
    Py_XDECREF(self->push);
    Py_XDECREF(self->pop);
    PyObject_GC_Del(self);
    Py_DECREF(annotation_type);
}

/* A block that nobody hears is only counted. One inside an open block never is, or its end would
 * be taken for the outer one's. */
PyObject *annotation_enter(Annotation *self) {
    if (is_recording() || self->open || has_tool() || is_profiling()) {
        if (open_range(self, self->fields[PAYLOAD], ENTERED) < 0) {
            return NULL;
        }
        self->open++;
    }
    self->entered++;
    return Py_NewRef((PyObject *)self);
}

PyObject *annotation_exit(Annotation *self) {
    int status = self->open ? close_entered(self) : 0;
    self->entered -= self->entered > self->open;
    return status < 0 ? NULL : Py_NewRef(Py_False);
}

static PyObject *enter_method(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return annotation_enter((Annotation *)self);
}

static PyObject *exit_method(PyObject *self, PyObject *const *Py_UNUSED(exception),
                             Py_ssize_t Py_UNUSED(count)) {
    return annotation_exit((Annotation *)self);
}

static PyObject *call(PyObject *self, PyObject *args, PyObject *keywords) {
    PyObject *function;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O:annotate", (char *[]){"func", NULL},
                                     &function)) {
        return NULL;
    }
    return CALL(hooks.decorate, self, function);
}

static PyObject *arguments(PyObject *self, void *Py_UNUSED(unused)) {
    PyObject **fields = ((Annotation *)self)->fields;
    return PyTuple_Pack(FIELD_COUNT, fields[MESSAGE], fields[COLOR], fields[DOMAIN],
                        fields[CATEGORY], fields[PAYLOAD]);
}

static PyObject *reduce(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return Py_BuildValue("ON", hooks.annotate, arguments(self, NULL));
}

static PyObject *repr(PyObject *self) {
    PyObject *fields = arguments(self, NULL);
    PyObject *text = fields ? PyUnicode_FromFormat("annotate%R", fields) : NULL;
    Py_XDECREF(fields);
    return text;
}

static PyMethodDef methods[] = {
    [ENTER] = {"__enter__", enter_method, METH_NOARGS, NULL},
    [EXIT] = {"__exit__", (PyCFunction)(void (*)(void))exit_method, METH_FASTCALL, NULL},
    {"__reduce__", reduce, METH_NOARGS, NULL},
    {0},
};

int annotation_bind(Annotation *self) {
    for (int i = 0; i < METHOD_COUNT; i++) {
        if (!(self->bound[i] = PyCFunction_New(&methods[i], (PyObject *)self))) {
            annotation_unbind(self);
            return -1;
        }
    }
    return 0;
}

void annotation_unbind(Annotation *self) {
    for (int i = 0; i < METHOD_COUNT; i++) {
        Py_CLEAR(self->bound[i]);
    }
}

/* Binding its two methods is half the cost of a `with` statement. So in their place the class has
 * descriptors that hand out ones bound ahead, and otherwise defer to the ordinary method. */
typedef struct {
    PyObject_HEAD
    int index;
    PyObject *method;
    descrgetfunc get; /* the method's own */
} Prebound;

static PyObject *prebound_get(Prebound *self, PyObject *object, PyObject *type) {
    if (object && Py_TYPE(object) == annotation_type &&
        ((Annotation *)object)->bound[self->index]) {
        return Py_NewRef(((Annotation *)object)->bound[self->index]);
    }
    return self->get(self->method, object, type);
}

static int install_prebound(PyTypeObject *type, int index) {
    Prebound *descriptor = (Prebound *)PyType_GenericAlloc(type, 0);
    if (descriptor == NULL) {
        return -1;
    }
    const char *name = methods[index].ml_name;
    descriptor->index = index;
    descriptor->get = (descrgetfunc)PyType_GetSlot(&PyMethodDescr_Type, Py_tp_descr_get);
    descriptor->method = PyObject_GetAttrString((PyObject *)annotation_type, name);
    int status = descriptor->method ? PyObject_SetAttrString((PyObject *)annotation_type, name,
                                                             (PyObject *)descriptor)
                                    : -1;
    Py_DECREF(descriptor);
    return status;
}

static PyType_Spec annotation_spec = {
    .name = "stepscope.profiling._native.Annotation",
    .basicsize = sizeof(Annotation),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots =
        (PyType_Slot[]){
            {Py_tp_dealloc, dealloc},
            {Py_tp_traverse, traverse},
            {Py_tp_call, call},
            {Py_tp_repr, repr},
            {Py_tp_methods, methods},
            {Py_tp_getset, (PyGetSetDef[]){{.name = "_arguments", .get = arguments}, {0}}},
            {0},
        },
};

static PyType_Spec prebound_spec = {
    .name = "stepscope.profiling._native.Prebound",
    .basicsize = sizeof(Prebound),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = (PyType_Slot[]){{Py_tp_descr_get, prebound_get}, {0}},
};

int annotation_prepare(void) {
    annotation_type = (PyTypeObject *)PyType_FromSpec(&annotation_spec);
    PyObject *prebound_type = annotation_type ? PyType_FromSpec(&prebound_spec) : NULL;
    int status = prebound_type ? 0 : -1;
    for (int i = 0; status == 0 && i < METHOD_COUNT; i++) {
        status = install_prebound((PyTypeObject *)prebound_type, i);
    }
    Py_XDECREF(prebound_type);
    return status;
}
