//===- Message.h - Building messages without LLVM ---------------*- C++ -*-===//

#ifndef NORM_LIB_RUNTIME_SIM_MESSAGE_H
#define NORM_LIB_RUNTIME_SIM_MESSAGE_H

#include <sstream>
#include <string>

namespace mlir::norm::sim {

template <typename... Parts>
std::string concat(const Parts &...parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

} // namespace mlir::norm::sim

#endif // NORM_LIB_RUNTIME_SIM_MESSAGE_H
