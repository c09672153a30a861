//===- Handles.h - Owners of the C API's objects ----------------*- C++ -*-===//
//
// The extension reports failures as C++ exceptions, which nanobind turns into
// Python's: invalid_argument into ValueError, runtime_error into RuntimeError.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_PYTHON_HANDLES_H
#define NORM_PYTHON_HANDLES_H

#include "norm-c/Compiler.h"
#include "norm-c/Context.h"

#include <atomic>
#include <exception>
#include <memory>
#include <stdexcept>
#include <utility>

namespace mlir::norm::python {

/// What Python raised inside this thread's call, such as a KeyboardInterrupt.
inline thread_local std::exception_ptr callbackError;

template <typename Error = std::runtime_error>
void check(NormStatus status) {
  if (status == NORM_SUCCESS)
    return;
  if (callbackError)
    std::rethrow_exception(std::exchange(callbackError, nullptr));
  throw Error(normGetLastError());
}

struct Device {
  std::shared_ptr<NormDevice> handle;
};

struct Communicator {
  std::shared_ptr<NormCommunicator> handle;
};

struct Module {
  Module() = default;
  Module(const Module &) = delete;
  Module &operator=(const Module &) = delete;
  ~Module() {
    if (!enqueued)
      normModuleDestroy(handle);
  }

  /// Null for the CPU.
  std::shared_ptr<NormDevice> device;
  NormCompiledModule *handle = nullptr;
  /// Whether a caller's stream was given these kernels. They then stay loaded,
  /// because the stream or a captured graph may run them at any later time.
  std::atomic<bool> enqueued = false;
};

struct Function {
  std::shared_ptr<Module> module;
  const NormFunction *handle;
};

} // namespace mlir::norm::python

#endif // NORM_PYTHON_HANDLES_H
