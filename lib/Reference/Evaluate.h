//===- Evaluate.h - The reference's families of ops -------------*- C++ -*-===//

#ifndef NORM_LIB_REFERENCE_EVALUATE_H
#define NORM_LIB_REFERENCE_EVALUATE_H

#include "Reference/Reference.h"
#include "Tensor.h"
#include "mlir/Dialect/Linalg/IR/LinalgInterfaces.h"
#include "norm/Dialect/Norm/IR/NormInterfaces.h"

namespace mlir::norm::reference {

/// Takes the op's operands in order.
using ScalarFunction = std::function<Estimate(ArrayRef<Estimate>)>;

/// The value of an integer or float attribute.
Estimate getConstant(Attribute attribute);

/// What an elementwise arith or math op computes, or null for any other op.
ScalarFunction getScalarFunction(Operation *op);

/// The element at `indices`, which is unbounded if they are out of range.
Estimate extract(const Tensor &tensor, ArrayRef<Estimate> indices);

llvm::Expected<Tensors> evaluateStructuredOp(linalg::LinalgOp op,
                                             const Environment &values);

llvm::Expected<Tensors> evaluateNormalization(NormalizationOpInterface op,
                                              const Environment &values,
                                              AllGather allGather);

llvm::Expected<Tensors> evaluateNormOp(Operation *op, const Environment &values,
                                       AllGather allGather);

llvm::Expected<Tensors>
evaluateFunction(func::FuncOp function, Tensors arguments, AllGather allGather);

} // namespace mlir::norm::reference

#endif // NORM_LIB_REFERENCE_EVALUATE_H
