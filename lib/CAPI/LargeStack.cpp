//===- LargeStack.cpp - A stack that the compiler can rely on -------------===//

#include "LargeStack.h"

#include "Support/MakeError.h"

#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>

#include <optional>

namespace context = boost::context;

/// An exception can leave neither a fiber nor the C API.
static llvm::Error catchExceptions(llvm::function_ref<llvm::Error()> body) {
  try {
    return body();
  } catch (const std::exception &exception) {
    return mlir::norm::makeError("out of memory while compiling ({0})",
                                 exception.what());
  }
}

llvm::Error
mlir::norm::runOnLargeStack(llvm::function_ref<llvm::Error()> body) {
  // Only the pages that are used take memory.
  context::protected_fixedsize_stack stack(size_t{64} << 20);
  return catchExceptions([&] {
    std::optional<llvm::Error> outcome;
    auto run = [&](context::fiber &&caller) {
      outcome = catchExceptions(body);
      return std::move(caller);
    };
    std::ignore = context::fiber(std::allocator_arg, stack, run).resume();
    return std::move(*outcome);
  });
}
