//===- NumPy.h - Repeated calls on NumPy arrays -----------------*- C++ -*-===//

#ifndef NORM_PYTHON_NUMPY_H
#define NORM_PYTHON_NUMPY_H

#include <nanobind/nanobind.h>

namespace mlir::norm::python {

/// Adds `empty`, `address_of`, `fingerprint` and `Replay`.
void bindNumPy(nanobind::module_ &module);

} // namespace mlir::norm::python

#endif // NORM_PYTHON_NUMPY_H
