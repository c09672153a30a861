//===- InitAll.h - Registration of dialects and passes ----------*- C++ -*-===//

#ifndef NORM_INITALL_H
#define NORM_INITALL_H

namespace mlir {
class DialectRegistry;
} // namespace mlir

namespace mlir::norm {

/// Adds norm's dialects, and those upstream dialects, extensions and external
/// models that its inputs and pipelines need.
void registerAllDialects(DialectRegistry &registry);

/// Makes norm's passes and pipelines available by name.
void registerAllPasses();

} // namespace mlir::norm

#endif // NORM_INITALL_H
