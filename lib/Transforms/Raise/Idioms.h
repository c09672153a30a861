//===- Idioms.h - Simple things that lowerings spell out --------*- C++ -*-===//

#ifndef NORM_TRANSFORMS_RAISE_IDIOMS_H
#define NORM_TRANSFORMS_RAISE_IDIOMS_H

#include "mlir/Dialect/Linalg/IR/LinalgInterfaces.h"

#include <optional>
#include <vector>

namespace mlir::norm::symbolic {

/// The elements of a constant tensor. It may be stored as a resource, and be
/// rearranged, as the weights of a transposed convolution are.
std::optional<std::vector<double>> readConstant(Value tensor);

/// If `op` gathers by constant tables that list all elements of a tensor in
/// order, returns that tensor. torch-mlir writes some reshapes so.
Value matchGatherAsReshape(linalg::LinalgOp op);

/// If `op` adds the rows that are left when a loop has folded a tensor in half
/// repeatedly, returns that tensor. `--convert-norm-to-linalg` writes long sums
/// so.
Value matchPairwiseSum(linalg::LinalgOp op);

} // namespace mlir::norm::symbolic

#endif // NORM_TRANSFORMS_RAISE_IDIOMS_H
