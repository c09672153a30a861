//===- Simulate.h - The steps of the simulator's lowering -------*- C++ -*-===//
//
// Each step rewrites a kernel's entry: a function with the signature of
// Kernel::entry, whose first block loads the parameters and does nothing else.
// They run in the order in which they are declared.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_TARGET_SIM_SIMULATE_H
#define NORM_TARGET_SIM_SIMULATE_H

#include "Runtime/Sim/Image.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/Support/Error.h"

namespace mlir::norm::sim {

/// A variable that a kernel uses.
struct VariableUse {
  llvm::GlobalVariable *global;
  VariableKind kind;
  llvm::Align alignment;
};

/// Turns masked accesses, `memset` and `memcpy` into the plain loads and stores
/// that the NVPTX back end makes of them.
void expandMemoryIntrinsics(llvm::Function &entry);

/// Replaces variables by their device addresses, and returns them by slot.
llvm::Expected<llvm::SmallVector<VariableUse>>
placeVariables(llvm::Function &entry);

/// Routes every load, store, atomic update and fence through the library.
llvm::Error instrumentAccesses(llvm::Function &entry);

/// Replaces NVVM intrinsics, and guards what would crash the host.
llvm::Error lowerControl(llvm::Function &entry);

/// Makes floating point round as on a GPU, whatever the host has.
void lowerFloats(llvm::Function &entry);

/// The error of a step that finds `what` in a kernel.
llvm::Error unmodelled(const llvm::Twine &what);

/// Calls a library function, with the thread and then `arguments`.
llvm::Value *callLibrary(llvm::IRBuilderBase &builder, llvm::StringRef symbol,
                         llvm::Type *result,
                         llvm::ArrayRef<llvm::Value *> arguments);

} // namespace mlir::norm::sim

#endif // NORM_TARGET_SIM_SIMULATE_H
