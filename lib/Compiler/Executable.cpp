//===- Executable.cpp - A compiled program, ready to call -----------------===//

#include "norm/Compiler/Executable.h"

#include "Backend.h"
#include "Contents.h"
#include "Runtime/Simulator.h"
#include "Support/HostTensor.h"
#include "Support/MakeError.h"
#include "llvm/ExecutionEngine/Orc/AbsoluteSymbols.h"
#include "llvm/ExecutionEngine/Orc/ExecutionUtils.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"

#include <bit>

using namespace mlir::norm;
using llvm::ArrayRef;
using llvm::Error;
using llvm::Expected;
using llvm::StringRef;
namespace orc = llvm::orc;

Error mlir::norm::toError(NormStatus status) {
  if (status == NORM_SUCCESS)
    return Error::success();
  return llvm::createStringError(std::string(normGetLastError()));
}

static Error checkCount(const Signature &signature,
                        ArrayRef<NormValue> values) {
  size_t needed = signature.arguments.size() + signature.results.size();
  if (values.size() == needed)
    return Error::success();
  return makeError("@{0} was given {1} values; give it {2}, one for each "
                   "argument and then each result",
                   signature.name, values.size(), needed);
}

Expected<int64_t>
Executable::Function::query(ArrayRef<NormValue> values) const {
  if (Error error = checkCount(signature, values))
    return error;
  int64_t workspaceBytes = 0;
  if (Error error = toError(queryAddress(values.data(), &workspaceBytes)))
    return error;
  return workspaceBytes;
}

Error Executable::Function::run(const NormContext &context,
                                ArrayRef<NormValue> values) const {
  if (Error error = checkCount(signature, values))
    return error;
  return toError(entryAddress(&context, values.data()));
}

/// LLVM calls this where the processor has no such instruction, and libgcc
/// before 13 lacks it. A bf16 is returned in the low bits of a float register.
template <typename Float>
static float truncateToBF16(Float value) {
  uint16_t bits;
  storeElement(ElementType::BF16, &bits, value);
  return std::bit_cast<float>(uint32_t{bits});
}

static Error defineSymbols(orc::LLJIT &jit,
                           const CompiledProgram::Contents &program,
                           NormModule &module) {
  orc::SymbolMap symbols;
  auto define = [&](StringRef name, auto *address) {
    symbols[jit.mangleAndIntern(name)] = {orc::ExecutorAddr::fromPtr(address),
                                          llvm::JITSymbolFlags::Exported};
  };
  define("normRtCountResidentBlocks", normRtCountResidentBlocks);
  define("normRtAllGather", normRtAllGather);
  define("normRtAllReduce", normRtAllReduce);
  define("normRtCountRanks", normRtCountRanks);
  define("normRtFail", normRtFail);
  define("normRtLaunch", normRtLaunch);
  define("normRtParallel", normRtParallel);
  define("normRtRead", normRtRead);
  define("normRtZero", normRtZero);
  define("__truncdfbf2", truncateToBF16<double>);
  define("__truncsfbf2", truncateToBF16<float>);
  if (!program.deviceModule.empty())
    define(getModuleSymbol(program.deviceModule), &module);
  if (program.target == Target::CUDASim)
    for (const sim::LibrarySymbol &symbol : sim::getLibrarySymbols())
      define(symbol.name, symbol.address);
  return jit.getMainJITDylib().define(orc::absoluteSymbols(std::move(symbols)));
}

Error Executable::link() {
  const CompiledProgram::Contents &program = compiled.getContents();
  initializeBackends();
  // There are no constructors to run, and a platform takes time to set up.
  if (Error error = orc::LLJITBuilder()
                        .setPlatformSetUp(orc::setUpInactivePlatform)
                        .create()
                        .moveInto(jit))
    return error;
  jit->getExecutionSession().setErrorReporter(
      [this](Error error) { linkProblem = toString(std::move(error)); });
  jit->getMainJITDylib().addToLinkOrder(*jit->getProcessSymbolsJITDylib());
  // Code calls into these, and a program that loads norm as a plugin, as Python
  // does, need not have them among its global symbols.
  for (const char *name : {"libgcc_s.so.1", "libm.so.6"}) {
    auto library = orc::DynamicLibrarySearchGenerator::Load(
        name, jit->getDataLayout().getGlobalPrefix());
    if (library)
      jit->getProcessSymbolsJITDylib()->addGenerator(std::move(*library));
    else
      consumeError(library.takeError());
  }
  if (Error error = defineSymbols(*jit, program, *module))
    return error;

  auto addObject = [&](StringRef code) {
    return jit->addObjectFile(llvm::MemoryBuffer::getMemBufferCopy(code));
  };
  auto lookUp = [&]<typename Pointer>(const std::string &name,
                                      Pointer &pointer) -> Error {
    Expected<orc::ExecutorAddr> address = jit->lookup(name);
    if (!address)
      return address.takeError();
    pointer = address->toPtr<Pointer>();
    return Error::success();
  };

  if (Error error = addObject(program.hostCode))
    return error;
  if (program.target == Target::CUDA) {
    module->image = program.deviceCode.c_str();
  } else if (!program.deviceModule.empty()) {
    if (Error error = addObject(program.deviceCode))
      return error;
    if (Error error =
            lookUp(getImageSymbol(program.deviceModule), module->image))
      return error;
  }

  for (const Signature &signature : program.signatures) {
    Function function{signature, nullptr, nullptr};
    if (Error error =
            lookUp("norm_run_" + signature.name, function.entryAddress))
      return error;
    if (Error error =
            lookUp("norm_query_" + signature.name, function.queryAddress))
      return error;
    functions.push_back(std::move(function));
  }
  return Error::success();
}

Executable::Executable(CompiledProgram program, NormDevice *device)
    : compiled(std::move(program)), device(device),
      module(std::make_unique<NormModule>()) {}

Executable::~Executable() {
  if (device && module->image)
    device->unload(*module);
}

Expected<std::unique_ptr<Executable>> Executable::load(CompiledProgram program,
                                                       NormDevice *device) {
  if (const CompiledProgram::Contents &contents = program.getContents();
      !contents.cpu.empty() || !contents.triple.empty()) {
    Expected<Processor> processor =
        Processor::get(contents.cpu, contents.triple);
    if (Error error =
            processor ? processor->checkRunsHere() : processor.takeError())
      return error;
  }
  std::unique_ptr<Executable> executable(
      new Executable(std::move(program), device));
  if (Error error = executable->link()) {
    // A lookup only says that it failed. The reporter was told why.
    std::string outcome = toString(std::move(error));
    const std::string &cause = executable->linkProblem;
    return makeError("cannot link the compiled program: {0}",
                     StringRef(cause.empty() ? outcome : cause).trim());
  }
  return executable;
}
