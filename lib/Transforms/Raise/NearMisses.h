//===- NearMisses.h - What looks like a normalization -----------*- C++ -*-===//

#ifndef NORM_TRANSFORMS_RAISE_NEARMISSES_H
#define NORM_TRANSFORMS_RAISE_NEARMISSES_H

#include "mlir/IR/Operation.h"

namespace mlir::norm::symbolic {

/// Emits a remark on each square root within `root` that is taken of a
/// reduction and then scales a larger tensor. It says why that is no norm.
void remarkOnNearMisses(Operation *root);

} // namespace mlir::norm::symbolic

#endif // NORM_TRANSFORMS_RAISE_NEARMISSES_H
