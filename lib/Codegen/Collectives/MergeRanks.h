//===- MergeRanks.h - Merging gathered moments in rank order ----*- C++ -*-===//

#ifndef NORM_CODEGEN_COLLECTIVES_MERGERANKS_H
#define NORM_CODEGEN_COLLECTIVES_MERGERANKS_H

#include "Codegen/Emit/Index.h"

namespace mlir::norm::codegen {

/// The sections of an exchange, in one array of doubles.
struct Message {
  /// Without any verdict, which precedes it in memory.
  Value buffer = {};
  /// Views of that memory, with any verdict's.
  Values sections = {};
  /// Where each section of `buffer` starts, and then where the last one ends.
  SmallVector<Index> bounds;
};

/// Builds one linalg op that overwrites `message` with the merge of the rows of
/// `joined`, which are the ranks' messages. The sections are a count, means and
/// m2s, any number of times.
void mergeRanks(KernelBuilder &b, Value joined, const Index &ranks,
                const Message &message);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_COLLECTIVES_MERGERANKS_H
