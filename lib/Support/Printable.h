//===- Printable.h - Users' names in messages -------------------*- C++ -*-===//

#ifndef NORM_SUPPORT_PRINTABLE_H
#define NORM_SUPPORT_PRINTABLE_H

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"

#include <string>

namespace mlir::norm {

/// Makes `text` one line of UTF-8 that a terminal only shows. Other bytes, and
/// the `reserved` ones, are escaped as in MLIR's strings.
inline std::string makePrintable(llvm::StringRef text,
                                 llvm::StringRef reserved = "") {
  bool isUTF8 = llvm::json::isUTF8(text);
  // Terminals also obey U+0080 to U+009F.
  auto startsControl = [&](size_t i) {
    llvm::StringRef pair = text.substr(i, 2);
    return pair >= "\xC2\x80" && pair <= "\xC2\x9F";
  };
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    char c = text[i];
    bool isControl = startsControl(i) || (i > 0 && startsControl(i - 1));
    if (llvm::isASCII(c) ? llvm::isPrint(c) && !reserved.contains(c)
                         : isUTF8 && !isControl)
      result += c;
    else
      result += "\\" + llvm::toHex(llvm::StringRef(&c, 1));
  }
  return result;
}

} // namespace mlir::norm

#endif // NORM_SUPPORT_PRINTABLE_H
