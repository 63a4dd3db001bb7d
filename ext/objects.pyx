"""Makes the objects that every read has, several times as fast as a frozen dataclass does."""

from dataclasses import MISSING, fields

from cpython.object cimport PyObject_GenericSetAttr


cdef class Maker:
    cdef object kind, blank
    cdef tuple names, defaults
    cdef Py_ssize_t required

    def __init__(self, kind):
        self.kind, self.blank = kind, object.__new__
        self.names = tuple([each.name for each in fields(kind)])
        self.defaults = tuple([each.default for each in fields(kind)])
        self.required = self.defaults.count(MISSING)

    def __call__(self, *values):
        cdef Py_ssize_t number, given = len(values)
        if not self.required <= given <= len(self.names):
            raise TypeError(f"a {self.kind.__name__} cannot be made of {given} values")
        made = self.blank(self.kind)
        for number in range(len(self.names)):
            PyObject_GenericSetAttr(made, self.names[number], (values if number < given else self.defaults)[number])
        return made
