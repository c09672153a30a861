//===- Replay.h - Repeated calls --------------------------------*- C++ -*-===//

#ifndef NORM_PYTHON_REPLAY_H
#define NORM_PYTHON_REPLAY_H

#include <nanobind/nanobind.h>

namespace mlir::norm::python {

/// Adds `fingerprint` and `Replay`.
void bindReplay(nanobind::module_ &module);

} // namespace mlir::norm::python

#endif // NORM_PYTHON_REPLAY_H
