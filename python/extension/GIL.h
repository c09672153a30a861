//===- GIL.h - Runs code without Python's lock ------------------*- C++ -*-===//

#ifndef NORM_PYTHON_GIL_H
#define NORM_PYTHON_GIL_H

#include <nanobind/nanobind.h>

#include <unistd.h>

namespace mlir::norm::python {

/// Releases the GIL for its lifetime. Unlike nanobind's guard, it is safe in a
/// daemon thread that outlives the interpreter.
class ReleasedGIL {
public:
  ReleasedGIL() = default;
  ReleasedGIL(const ReleasedGIL &) = delete;
  ReleasedGIL &operator=(const ReleasedGIL &) = delete;
  ~ReleasedGIL() {
    try {
      PyEval_RestoreThread(state);
    } catch (...) {
      // At shutdown, Python ends this thread by unwinding its stack. Leaving
      // the handler would abort, so the thread sleeps until the process ends.
      while (true)
        pause();
    }
  }

private:
  PyThreadState *state = PyEval_SaveThread();
};

} // namespace mlir::norm::python

#endif // NORM_PYTHON_GIL_H
