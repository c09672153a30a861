//===- Ranks.h - The processes that run one job -----------------*- C++ -*-===//

#ifndef NORM_TOOLS_NORM_RUN_RANKS_H
#define NORM_TOOLS_NORM_RUN_RANKS_H

#include "Runtime/Collectives/Communicator.h"
#include "llvm/Support/Error.h"

#include <memory>
#include <string>

namespace mlir::norm {

/// This process and its peers. They finish each step of a job together, so that
/// if one fails none goes on to write results, and the failure is told once.
class Ranks {
public:
  /// Opens MPI if a launcher started this process. Otherwise it is alone.
  llvm::Error join();

  int getRank() const { return world ? world->getRank() : 0; }
  int getSize() const { return world ? world->getSize() : 1; }
  /// For the program. Null when alone.
  NormCommunicator *getWorld() const { return world.get(); }
  /// "rank 1: ", or nothing when alone.
  std::string getLabel() const;
  void setTimeout(runtime::Seconds value);

  /// The GPU for this rank. Those of one machine take its GPUs in turn.
  int chooseGPU() const;
  /// Moves the program's collectives to NCCL if every rank has a `gpu` that it
  /// can use. Returns a note for the user if some have one and that fails.
  llvm::Expected<std::string> connectGPUs(NormDevice *gpu);

  /// Joins the ranks' messages, which have one size, in rank order.
  llvm::Expected<std::string> allGather(llvm::StringRef message);

  /// Waits for all ranks to end a step, and returns whether all succeeded. If
  /// not, the first that failed prints its error.
  bool agree(llvm::Error outcome);

  /// Leaves MPI and returns the exit status. Ends the other ranks by force if
  /// they did not answer.
  int leave(bool succeeded);

private:
  std::unique_ptr<NormCommunicator> world;
  /// Apart from the world, where a peer may still be waiting in a collective.
  std::unique_ptr<NormCommunicator> control;
  runtime::Seconds timeout = runtime::kDefaultTimeout;
  bool isOutOfTouch = false;
};

} // namespace mlir::norm

#endif // NORM_TOOLS_NORM_RUN_RANKS_H
