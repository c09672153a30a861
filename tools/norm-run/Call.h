//===- Call.h - A function with its buffers ---------------------*- C++ -*-===//

#ifndef NORM_TOOLS_NORM_RUN_CALL_H
#define NORM_TOOLS_NORM_RUN_CALL_H

#include "Inputs.h"
#include "Runtime/Device.h"

namespace mlir::norm {

/// What a call needs beside its arguments.
struct Layout {
  std::vector<Shape> results;
  int64_t workspaceBytes = 0;
};

/// Fails if the function refuses arguments of these shapes. Of `arguments`, it
/// reads only the scalars.
llvm::Expected<Layout> queryLayout(const Executable::Function &function,
                                   std::vector<Shape> shapes,
                                   Arguments &arguments);

/// Owns the memory of a call, on the host and on the device if there is one.
class Call {
public:
  Call(const Executable::Function &function, NormDevice *device,
       NormCommunicator *world, Arguments arguments);
  Call(const Call &) = delete;
  Call &operator=(const Call &) = delete;
  ~Call();

  /// Allocates the results and the workspace, and fills the device's memory.
  llvm::Error prepare(const RunOptions &options);

  /// Returns the seconds from the call until its work is done. A second run
  /// starts from the same arguments.
  llvm::Expected<double> run(NormTrace *trace);

  /// Brings the last run's results to the host.
  llvm::Error fetchResults();

  /// Null for a communicator. With `--check`, no result overwrites these.
  std::vector<const HostTensor *> getArguments() const;
  llvm::ArrayRef<const HostTensor *> getResults() const { return results; }
  int64_t getWorkspaceBytes() const { return layout.workspaceBytes; }

private:
  llvm::Error placeArgument(size_t position, const RunOptions &options);
  llvm::Error placeResult(size_t position, const RunOptions &options);
  llvm::Error checkInPlace(const RunOptions &options) const;
  llvm::Expected<void *> allocateOnDevice(int64_t bytes, int64_t offsetBytes);
  llvm::Error upload(size_t position);

  const Executable::Function &function;
  NormContext context{};

  Arguments arguments;
  std::vector<Shape> argumentShapes;
  Layout layout;
  /// Has no tensor for a result that overwrites its argument's.
  std::vector<std::optional<HostTensor>> resultStorage;
  std::vector<HostTensor *> results;
  HostBuffer hostWorkspace;
  std::vector<void *> deviceAllocations;

  /// The arguments and then the results.
  std::vector<NormValue> values;
  /// The arguments to copy into their buffers before each run.
  std::vector<size_t> overwritten;
};

} // namespace mlir::norm

#endif // NORM_TOOLS_NORM_RUN_CALL_H
