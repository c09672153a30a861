//===- Candidates.h - Where a normalization may start -----------*- C++ -*-===//

#ifndef NORM_TRANSFORMS_RAISE_CANDIDATES_H
#define NORM_TRANSFORMS_RAISE_CANDIDATES_H

#include "mlir/IR/Value.h"

namespace mlir::norm::symbolic {

/// The tensors of which `scalar`, in a linalg body, might be a normalization,
/// nearest first. An expansion takes far longer than this search, which finds
/// none in most programs: it asks for a few sums and products that lead from
/// the tensor to `scalar`, one of them by a root that several elements share.
SmallVector<Value> findCandidates(Value scalar);

} // namespace mlir::norm::symbolic

#endif // NORM_TRANSFORMS_RAISE_CANDIDATES_H
