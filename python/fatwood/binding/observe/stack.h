// This thread's Python frames. No Python code runs for it, since that would swallow a Ctrl-C.
#pragma once

#include <memory>
#include <string>

// From Python's stable ABI, so that the binding needs none of Python's headers.
extern "C" {
int PyGILState_Ensure();
void PyGILState_Release(int state);
void *PyEval_GetFrame();
void *PyObject_GetAttrString(void *object, const char *name);
void *PyUnicode_EncodeFSDefault(void *text);
char *PyBytes_AsString(void *bytes);
long PyLong_AsLong(void *number);
void PyErr_Clear();
void Py_IncRef(void *object);
void Py_DecRef(void *object);
}

namespace fatwood {

// "file:line" for each, from the innermost, with a record separator after it.
inline std::string python_stack() {
    using Object = std::unique_ptr<void, decltype([](void *object) { Py_DecRef(object); })>;
    const auto field = [](const Object &object, const char *name) {
        return Object(object ? PyObject_GetAttrString(object.get(), name) : nullptr);
    };
    const int state = PyGILState_Ensure();
    std::string stack;
    Py_IncRef(PyEval_GetFrame());
    // The last f_back is None, which has no code.
    for (Object frame(PyEval_GetFrame());
         const Object file = field(field(frame, "f_code"), "co_filename");
         frame = field(frame, "f_back")) {
        const Object bytes(PyUnicode_EncodeFSDefault(file.get())), line = field(frame, "f_lineno");
        if (!bytes || !line)
            break;
        stack += PyBytes_AsString(bytes.get()) + (":" + std::to_string(PyLong_AsLong(line.get()))) +
                 '\x1e';
    }
    PyErr_Clear();
    PyGILState_Release(state);
    return stack;
}

} // namespace fatwood
