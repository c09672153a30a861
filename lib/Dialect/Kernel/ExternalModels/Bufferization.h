//===- Bufferization.h - Bufferizing norm_kernel ops ------------*- C++ -*-===//

#ifndef NORM_DIALECT_KERNEL_EXTERNALMODELS_BUFFERIZATION_H
#define NORM_DIALECT_KERNEL_EXTERNALMODELS_BUFFERIZATION_H

namespace mlir {
class DialectRegistry;
} // namespace mlir

namespace mlir::norm::kernel {

void registerBufferizableOpInterfaceExternalModels(DialectRegistry &registry);

} // namespace mlir::norm::kernel

#endif // NORM_DIALECT_KERNEL_EXTERNALMODELS_BUFFERIZATION_H
