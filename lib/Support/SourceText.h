//===- SourceText.h - Programs as editors save them -------------*- C++ -*-===//

#ifndef NORM_SUPPORT_SOURCETEXT_H
#define NORM_SUPPORT_SOURCETEXT_H

#include "Support/MakeError.h"

namespace mlir::norm {

/// What MLIR's parser should read of the file `name`.
inline llvm::Expected<llvm::StringRef> getSourceText(llvm::StringRef contents,
                                                     llvm::StringRef name) {
  if (contents.starts_with("\xff\xfe") || contents.starts_with("\xfe\xff"))
    return makeError("'{0}' is in UTF-16; save it in UTF-8", name);
  if (contents.starts_with("\x93NUMPY"))
    return makeError("'{0}' is a .npy file; name a program in MLIR", name);
  contents.consume_front("\xef\xbb\xbf");
  return contents;
}

} // namespace mlir::norm

#endif // NORM_SUPPORT_SOURCETEXT_H
