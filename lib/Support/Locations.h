//===- Locations.h - Source locations in messages ---------------*- C++ -*-===//

#ifndef NORM_SUPPORT_LOCATIONS_H
#define NORM_SUPPORT_LOCATIONS_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Location.h"
#include "llvm/Support/FormatVariadic.h"

#include <string>

namespace mlir::norm {

/// Puts "file:line:column: " before `message`, if `location` knows them.
inline std::string locateMessage(Location location, const Twine &message) {
  auto position = location->findInstanceOf<FileLineColLoc>();
  if (!position)
    return message.str();
  return llvm::formatv("{0}:{1}:{2}: {3}", position.getFilename().getValue(),
                       position.getLine(), position.getColumn(), message.str());
}

} // namespace mlir::norm

#endif // NORM_SUPPORT_LOCATIONS_H
