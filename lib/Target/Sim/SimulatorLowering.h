//===- SimulatorLowering.h - From NVPTX modules to host ones ----*- C++ -*-===//

#ifndef NORM_TARGET_SIM_SIMULATORLOWERING_H
#define NORM_TARGET_SIM_SIMULATORLOWERING_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

namespace llvm {
class Module;
class TargetMachine;
} // namespace llvm

namespace mlir::norm::sim {

/// Turns `module`, optimized and ready for the NVPTX back end, into a module
/// for `host` that is ready for code generation. It then exports one symbol,
/// `imageName`, whose address belongs in NormModule::image, and imports those
/// of getLibrarySymbols() in norm/Runtime/Simulator.h.
///
/// Fails, leaving the module unusable, if a kernel does something that the
/// simulator does not model.
llvm::Error lowerForSimulator(llvm::Module &module, llvm::TargetMachine &host,
                              llvm::StringRef imageName);

} // namespace mlir::norm::sim

#endif // NORM_TARGET_SIM_SIMULATORLOWERING_H
