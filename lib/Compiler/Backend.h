//===- Backend.h - From the LLVM dialect to machine code --------*- C++ -*-===//

#ifndef NORM_LIB_COMPILER_BACKEND_H
#define NORM_LIB_COMPILER_BACKEND_H

#include "Processor.h"
#include "Support/Chips.h"
#include "llvm/Support/Error.h"

#include <memory>
#include <string>

namespace llvm {
class LLVMContext;
class Module;
class TargetMachine;
} // namespace llvm

namespace mlir {
class Operation;
} // namespace mlir

namespace mlir::norm {

/// LLVM, set up for one processor.
class Backend {
public:
  static Backend createForCPU(const Processor &processor);
  static llvm::Expected<Backend> createForGPU(const Chip &chip);

  Backend(Backend &&) noexcept;
  ~Backend();

  llvm::TargetMachine &getMachine() const { return *machine; }

  /// Translates a `builtin.module` or a `gpu.module`, and optimizes it.
  llvm::Expected<std::unique_ptr<llvm::Module>>
  translate(Operation *module, llvm::LLVMContext &context) const;

  /// An object file for the host, or PTX for a GPU.
  llvm::Expected<std::string> emit(llvm::Module &module) const;

private:
  explicit Backend(std::unique_ptr<llvm::TargetMachine> machine);

  std::unique_ptr<llvm::TargetMachine> machine;
};

/// Registers LLVM's back ends for CPUs and for NVPTX, once.
void initializeBackends();

/// The symbol of a `gpu.module`'s NormModule.
inline std::string getModuleSymbol(const std::string &deviceModule) {
  return deviceModule + ".module";
}

/// The symbol of a `gpu.module`'s image for the simulator.
inline std::string getImageSymbol(const std::string &deviceModule) {
  return deviceModule + ".image";
}

} // namespace mlir::norm

#endif // NORM_LIB_COMPILER_BACKEND_H
