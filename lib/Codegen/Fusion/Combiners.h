//===- Combiners.h - What a linalg reduction computes -----------*- C++ -*-===//

#ifndef NORM_CODEGEN_FUSION_COMBINERS_H
#define NORM_CODEGEN_FUSION_COMBINERS_H

#include "Dialect/Kernel/IR/Kernel.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::norm::codegen {

/// The part of a linalg body that updates one output, or a value and its index.
/// Running it on every term in turn comes to the same as running it once, on
/// the terms' reduction by `kind`.
struct Combiner {
  ReductionKind kind;
  /// What it takes from the rest of the body, for each of `outputs`.
  SmallVector<Value, 2> terms;
  SmallVector<unsigned, 2> outputs;
  /// In the body's order.
  SmallVector<Operation *> ops;

  /// How a selection departs from `argmax`.
  bool seeksLeast = false, isUnsigned = false, skipsNaN = false,
       lastTieWins = false;
  /// Whether the indices break ties, and not the order of the loops.
  bool comparesIndices = false;

  /// The type in which the first term is reduced, which has at least 32 bits.
  Type getWideType() const;

  /// Reduces the terms as `mapping` has them, and updates the inits' elements
  /// by that. `rank` numbers the terms in the order of the loops. Gives a value
  /// for each of `outputs`.
  SmallVector<Value, 2> emit(ImplicitLocOpBuilder &b, linalg::GenericOp op,
                             IRMapping mapping, Value rank,
                             kernel::Extent extent) const;
};

/// Covers the outputs of `op`. Gives none if the order of its terms could
/// matter by more than rounding, or by where a NaN stands.
SmallVector<Combiner, 1> findCombiners(linalg::GenericOp op);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_FUSION_COMBINERS_H
