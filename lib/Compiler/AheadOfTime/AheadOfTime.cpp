//===- AheadOfTime.cpp - Code that needs only the runtime -----------------===//

#include "norm/Compiler/AheadOfTime.h"

#include "../Backend.h"
#include "../Compile.h"
#include "CInterface.h"
#include "Compiler/Toolchain.h"
#include "Runtime/ABI.h"
#include "Support/MakeError.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/Module.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"

using namespace mlir::norm;
using llvm::Error;
using llvm::GlobalValue;
using llvm::StringRef;

/// Defines the NormModule that the JIT would.
static void embedKernels(llvm::Module &host,
                         const CompiledProgram::Contents &program) {
  llvm::GlobalVariable *declared =
      host.getNamedGlobal(getModuleSymbol(program.deviceModule));
  if (!declared)
    return;
  static_assert(offsetof(NormModule, image) == 0);
  llvm::IRBuilder<> b(host.getContext());
  llvm::SmallVector<llvm::Constant *> fields(
      sizeof(NormModule) / sizeof(void *),
      llvm::ConstantPointerNull::get(b.getPtrTy()));
  fields.front() = b.CreateGlobalString(program.deviceCode, "norm.ptx",
                                        /*AddressSpace=*/0, &host);
  declared->replaceInitializer(llvm::ConstantStruct::getAnon(fields));
  declared->setAlignment(llvm::Align::Of<NormModule>());
}

/// LLVM calls this where the processor has no such instruction, and libgcc
/// before 13 lacks it.
static void defineTruncationToBF16(llvm::Module &host) {
  llvm::IRBuilder<> b(host.getContext());
  auto *function = llvm::Function::Create(
      llvm::FunctionType::get(b.getBFloatTy(), b.getFloatTy(),
                              /*isVarArg=*/false),
      GlobalValue::InternalLinkage, "__truncsfbf2", host);
  b.SetInsertPoint(llvm::BasicBlock::Create(b.getContext(), "", function));
  constexpr uint32_t kBelowHalf = 0x7fff, kQuiet = 0x400000;
  llvm::Value *value = function->getArg(0);
  llvm::Value *bits = b.CreateBitCast(value, b.getInt32Ty());
  llvm::Value *isOdd = b.CreateAnd(b.CreateLShr(bits, 16), 1);
  llvm::Value *rounded =
      b.CreateAdd(b.CreateAdd(bits, isOdd), b.getInt32(kBelowHalf));
  llvm::Value *quiet = b.CreateOr(bits, kQuiet);
  bits = b.CreateSelect(b.CreateFCmpUNO(value, value), quiet, rounded);
  b.CreateRet(b.CreateBitCast(
      b.CreateTrunc(b.CreateLShr(bits, 16), b.getInt16Ty()), b.getBFloatTy()));
  llvm::appendToCompilerUsed(host, function);
}

static std::string describeMachine(const CompileOptions &options) {
  Processor processor = cantFail(Processor::get(options.cpu, options.triple));
  std::string text =
      processor.name + " (" + processor.triple.getArchName().str() + ")";
  return options.target == Target::CUDA
             ? "cuda on " + options.chip + ", called from " + text
             : text;
}

llvm::Expected<ObjectFile>
mlir::norm::compileToObject(ModuleOp module, const CompileOptions &given,
                            StringRef prefix) {
  if (given.target == Target::CUDASim)
    return makeError("cannot compile for cuda-sim ahead of time; use cpu or "
                     "cuda, or run the program with norm-run");
  if (prefix.empty() || llvm::isDigit(prefix.front()) ||
      toIdentifierCharacters(prefix) != prefix)
    return makeError("the prefix '{0}' is no C identifier; use letters, "
                     "underscores and, after the first, digits",
                     prefix);
  CompileOptions options = given;
  // Code that only launches kernels gains nothing from being tied to a CPU.
  if (options.target == Target::CUDA && options.cpu.empty())
    options.cpu = "generic";

  ObjectFile object;
  auto complete = [&](llvm::Module &host,
                      const CompiledProgram::Contents &program) -> Error {
    if (program.signatures.empty())
      return makeError("the program has no public function, so there is "
                       "nothing to emit");
    auto functions = describeCInterface(module, program.signatures, prefix);
    if (!functions)
      return functions.takeError();
    object.header = writeCHeader(*functions, prefix, describeMachine(options));
    embedKernels(host, program);
    if (Error error = exportCInterface(host, *functions))
      return error;
    if (host.getTargetTriple().isX86())
      defineTruncationToBF16(host);
    return Error::success();
  };
  auto program = compile(module, options, /*observer=*/nullptr, complete);
  if (!program)
    return program.takeError();
  object.code = program->getContents().hostCode;
  return object;
}
