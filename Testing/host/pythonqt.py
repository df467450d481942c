"""A `qt` module that enforces PythonQt's rules on PySide6."""

import inspect
import types

from PySide6 import QtCore, QtGui, QtWidgets

# PythonQt only prints these. Here they fail the test that caused them.
faults = []


def wrap(value):
    if isinstance(value, list):
        return list(map(wrap, value))
    return (
        Wrapper(value) if isinstance(value, QtCore.QObject | QtWidgets.QTableWidgetItem) else value
    )


def unwrap(value):
    return value.raw if isinstance(value, Wrapper) else value


def _make_positional_only(function):
    def call(*arguments, **keywords):
        if keywords:
            raise ValueError("PythonQt takes no keyword arguments")
        return wrap(function(*map(unwrap, arguments)))

    return call


class Wrapper:
    """Qt properties are values, other getters are methods, and unknown names are errors."""

    def __init__(self, raw):
        object.__setattr__(self, "raw", raw)

    def _find_property(self, name):
        if isinstance(self.raw, QtCore.QObject):
            meta = self.raw.metaObject()
            if (index := meta.indexOfProperty(name)) >= 0:
                return meta.property(index)
        return None

    def __getattr__(self, name):
        # Slicer's PythonQt has this alias.
        name = "objectName" if name == "name" else name
        if self._find_property(name):
            return self.raw.property(name)
        if isinstance(signal := getattr(self.raw, name, None), QtCore.SignalInstance):
            return _make_positional_only(signal.emit)
        if hasattr(self.raw, name):
            return _make_positional_only(getattr(self.raw, name))
        if isinstance(self.raw, QtCore.QObject):
            for child in self.raw.children():
                if child.objectName() == name:
                    return wrap(child)
        raise AttributeError(f"{type(self.raw).__name__} has no attribute named {name!r}")

    def __setattr__(self, name, value):
        qt_property = self._find_property(name)
        if not qt_property or not qt_property.write(self.raw, unwrap(value)):
            raise AttributeError(f"{name!r} of {type(self.raw).__name__} cannot be set")

    def connect(self, signature, slot):
        declared = getattr(self.raw, "CPP_SIGNALS", ())
        if signature not in declared and self.raw.metaObject().indexOfSignal(signature) < 0:
            faults.append(AssertionError(f"unknown signal {signature}"))
            return False
        name, _, parameters = signature.rstrip(")").partition("(")
        parameter_count = len(parameters.split(",")) if parameters else 0
        argument_count = parameter_count and min(
            parameter_count, len(inspect.signature(slot).parameters)
        )

        def call_slot(*arguments):
            try:
                slot(*map(wrap, arguments[:argument_count]))
            except Exception as error:
                faults.append(error)

        if signature in declared:
            getattr(self.raw, name).connect(call_slot)
        else:
            QtCore.QObject.connect(self.raw, QtCore.SIGNAL(signature), call_slot)
        return True


class WrappedClass:
    def __init__(self, raw):
        self._raw = raw

    def __call__(self, *arguments, **keywords):
        return _make_positional_only(self._raw)(*arguments, **keywords)

    def __getattr__(self, name):
        return getattr(self._raw, name)


def make_qt_module():
    module = types.ModuleType("qt")
    for source in (QtCore, QtGui, QtWidgets):
        for name in dir(source):
            if name.startswith("Q"):
                setattr(module, name, WrappedClass(getattr(source, name)))
    return module
