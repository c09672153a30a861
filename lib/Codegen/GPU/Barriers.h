//===- Barriers.h - How blocks meet -----------------------------*- C++ -*-===//
//
// The gpu dialect has no ops for any of this, so these emit NVVM and LLVM ones.
// Every thread of a block must get to each call that takes a `thread`.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_CODEGEN_GPU_BARRIERS_H
#define NORM_CODEGEN_GPU_BARRIERS_H

#include "Codegen/Emit/Index.h"

namespace mlir::norm::codegen {

/// The two halves of the cluster's barrier. Only an arrival that `releases`
/// orders memory, for which it pays with a fence as wide as the GPU.
void arriveInCluster(KernelBuilder &b, bool releases);
void waitForCluster(KernelBuilder &b);

/// Stores a vector of one lane in a shared array of block number `rank` of the
/// cluster.
void storeToPeer(KernelBuilder &b, Value vector, Value array,
                 const Index &offset, const Index &rank);

/// Counts the arrivals of blocks, in global memory that starts at zero. What a
/// block did before it arrived is visible to one that has seen its arrival.
class ArrivalCounter {
public:
  ArrivalCounter(KernelBuilder &b, Value counters, const Index &index,
                 const Index &thread);

  void arrive();
  /// Arrives, and sees all the arrivals so far. Returns how many were earlier.
  Index arriveAndCount();
  /// Only a cooperative launch is sure to get past this.
  void waitFor(const Index &arrivals);

private:
  Value increment();

  KernelBuilder &b;
  Value address;
  /// One thread acts for its block, between barriers.
  Predicate isLeader;
};

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_GPU_BARRIERS_H
