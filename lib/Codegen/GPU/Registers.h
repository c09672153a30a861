//===- Registers.h - A kernel's budget of registers -------------*- C++ -*-===//
//
// Left to itself, ptxas takes all the registers that one block could have, to
// start loads early. A multiprocessor gains more from further blocks, which
// load while the first merges. So a kernel gets what its thread needs, and
// whatever else no further block could use.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_CODEGEN_GPU_REGISTERS_H
#define NORM_CODEGEN_GPU_REGISTERS_H

#include "Codegen/GPU/Block.h"
#include "Support/Chips.h"

namespace mlir::norm::codegen {

/// The rows whose remaining inputs a thread loads at once while it applies.
int64_t getRowsAhead(const GPUTiling &tiling);

struct Occupancy {
  /// The most that a thread may have.
  int64_t registers;
  /// The least that a multiprocessor then has room for.
  int64_t blocks;
};

Occupancy getOccupancy(const GPUTiling &tiling, const Chip &chip);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_GPU_REGISTERS_H
