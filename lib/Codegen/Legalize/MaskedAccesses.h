//===- MaskedAccesses.h - Short vectors without masks -----------*- C++ -*-===//

#ifndef NORM_CODEGEN_LEGALIZE_MASKEDACCESSES_H
#define NORM_CODEGEN_LEGALIZE_MASKEDACCESSES_H

#include "mlir/IR/PatternMatch.h"

namespace mlir::norm::codegen {

/// Turns loads and stores of a vector's first lanes into plain, shorter ones.
void populateMaskedAccessPatterns(RewritePatternSet &patterns);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_LEGALIZE_MASKEDACCESSES_H
