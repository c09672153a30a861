//===- Reference.h - What a function should have computed -------*- C++ -*-===//
//
// An interpreter that shares nothing with decomposition or code generation. It
// follows the ops' formulas in long double, and carries beside each value how
// far the accuracy contract lets a result stray from it.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_REFERENCE_REFERENCE_H
#define NORM_REFERENCE_REFERENCE_H

#include "Support/HostTensor.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <string>
#include <vector>

namespace mlir::norm {

/// Gives every rank the messages of all ranks, which have one size, joined in
/// rank order.
using AllGather = llvm::function_ref<llvm::Expected<std::string>(StringRef)>;

/// How one result differs from the reference.
struct Deviation {
  double largestError = 0;
  /// The largest error over allowance. It is infinite for an error where none
  /// is allowed, and for a NaN or infinity that is missing or out of place.
  double worstRatio = 0;
  /// The element with that ratio.
  struct {
    int64_t index = 0;
    double actual = 0;
    double expected = 0;
    double allowance = 0;
  } worst;
  /// The elements on which the contract puts no bound.
  int64_t unbounded = 0;

  bool meetsContract() const { return worstRatio <= 1; }
};

/// Compares `results` with what `function` makes of `arguments`, whose sizes
/// must have passed the function's query. A scalar argument is a tensor of rank
/// 0. A communicator argument is null, and stands for the ranks of `allGather`,
/// which must all make this call.
///
/// Fails if the function has an op that the reference cannot evaluate.
llvm::Expected<std::vector<Deviation>>
compareWithReference(func::FuncOp function,
                     ArrayRef<const HostTensor *> arguments,
                     ArrayRef<const HostTensor *> results, AllGather allGather);

} // namespace mlir::norm

#endif // NORM_REFERENCE_REFERENCE_H
