//===- Nesting.h - The limit on nesting -------------------------*- C++ -*-===//
//
// MLIR parses, verifies, prints and destroys by recursion, and has no limit of
// its own. So a program is measured before MLIR reads it.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_SUPPORT_NESTING_H
#define NORM_SUPPORT_NESTING_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBufferRef.h"

#include <optional>

namespace mlir {
class DialectRegistry;
} // namespace mlir

namespace mlir::norm {

inline constexpr int kMaxNesting = 1024;

/// The message, without a place.
std::string describeExcessiveNesting();

/// Counts from 1.
struct TextPosition {
  size_t line;
  size_t column;
};

/// Where MLIR's text first passes the limit, if it does.
std::optional<TextPosition> findExcessiveNesting(llvm::StringRef text);

/// Other damage to the file is left for MLIR to report.
bool isBytecodeTooDeep(llvm::MemoryBufferRef bytecode,
                       const DialectRegistry &registry);

/// Takes text or bytecode, and the dialects that it will be read with.
llvm::Error checkNesting(llvm::MemoryBufferRef program,
                         const DialectRegistry &registry);

} // namespace mlir::norm

#endif // NORM_SUPPORT_NESTING_H
