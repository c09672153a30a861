//===- SimplifySizes.h - Sizes as importers write them ----------*- C++ -*-===//

#ifndef NORM_TRANSFORMS_RAISE_SIMPLIFYSIZES_H
#define NORM_TRANSFORMS_RAISE_SIMPLIFYSIZES_H

#include "mlir/IR/Operation.h"

namespace mlir::norm::symbolic {

/// Does the work of `--norm-simplify-sizes` on the ops within `root`.
void simplifySizes(Operation *root);

} // namespace mlir::norm::symbolic

#endif // NORM_TRANSFORMS_RAISE_SIMPLIFYSIZES_H
