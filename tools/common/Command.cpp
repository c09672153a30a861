//===- Command.cpp - What the commands share ------------------------------===//

#include "Command.h"

#include "Support/Printable.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Signals.h"

#include <csignal>
#include <cstdlib>

using namespace mlir;
using llvm::StringRef;
namespace cl = llvm::cl;

static StringRef commandName;

static void print(StringRef severity, const llvm::Twine &message) {
  // One write, so that ranks that share a terminal do not mix their lines.
  llvm::errs() << (commandName + ": " + severity + ": " +
                   norm::makePrintable(message.str()) + "\n")
                      .str();
}

/// Removes unfinished outputs, and runs no destructors.
[[noreturn]] static void stop() {
  llvm::sys::RunInterruptHandlers();
  std::_Exit(EXIT_FAILURE);
}

cl::OptionCategory &norm::getCommandCategory() {
  static cl::OptionCategory category("Options");
  return category;
}

void norm::startCommand(int argc, char **argv, StringRef overview) {
  commandName = llvm::sys::path::filename(argv[0]);
  llvm::install_fatal_error_handler([](void *, const char *reason, bool) {
    print("error", StringRef(reason).split('\n').first);
    stop();
  });
  llvm::install_bad_alloc_error_handler([](void *, const char *, bool) {
    // Unlike `print`, this allocates nothing.
    llvm::errs() << commandName
                 << ": error: out of memory; use smaller tensors\n";
    stop();
  });
  llvm::install_out_of_memory_new_handler();

  // With these blocked, a closed pipe or a limit on file sizes fails the write,
  // which is reported like any other.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  sigaddset(&signals, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  cl::SetVersionPrinter(
      [](llvm::raw_ostream &os) { os << "norm " NORM_VERSION "\n"; });
  cl::HideUnrelatedOptions(getCommandCategory());
  cl::ParseCommandLineOptions(argc, argv, overview);
}

void norm::printError(llvm::Error error) {
  print("error", toString(std::move(error)));
}

void norm::printNote(const llvm::Twine &message) { print("note", message); }
