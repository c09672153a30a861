//===- Invariants.h - What all rows of a panel share ------------*- C++ -*-===//

#ifndef NORM_CODEGEN_CPU_INVARIANTS_H
#define NORM_CODEGEN_CPU_INVARIANTS_H

#include "Codegen/CPU/Loops.h"

namespace mlir::norm::codegen {

/// The values that some others need and that every row of a panel shares. They
/// are held in registers in the rows layout, and otherwise on the stack.
class Invariants {
public:
  Invariants(const Loops &loops, ArrayRef<Value> roots);

  /// Computes those of the statistics at `position`, from what is `known`.
  void prepare(const Position &position, const Index &column,
               const Bindings &known);
  /// Computes those of the segment that `along` runs along.
  void prepareSegment(const Position &along, const Index &column,
                      const Bindings &known);
  /// Computes those of all columns from the inputs alone, and finishes.
  void prepareAll();

  /// Ends the preparations, after which `get` gives what tiles need.
  void finish();
  Bindings get(const Index &column = 0) const;
  /// For a tile of so many adjacent vectors of columns.
  Bindings getAdjacent(const Index &column, int64_t vectors) const;

private:
  const Loops &loops;
  Values values;
  Bindings held;
};

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_CPU_INVARIANTS_H
