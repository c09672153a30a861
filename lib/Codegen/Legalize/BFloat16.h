//===- BFloat16.h - Converting bf16 in integer lanes ------------*- C++ -*-===//

#ifndef NORM_CODEGEN_LEGALIZE_BFLOAT16_H
#define NORM_CODEGEN_LEGALIZE_BFLOAT16_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::norm::codegen {

/// For conversions beside `splitPairs`, `joinPairs` and each other. Rounding
/// for a store is left alone if the CPU `rounds` by itself.
void populateBF16PairPatterns(RewritePatternSet &patterns, bool rounds);

/// For all other conversions, on a CPU that has no instructions for them.
void populateBF16ConversionPatterns(RewritePatternSet &patterns);

/// NVPTX takes two instructions over each odd lane, where a mask is one.
void extendBF16InPairs(arith::ExtFOp op);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_LEGALIZE_BFLOAT16_H
