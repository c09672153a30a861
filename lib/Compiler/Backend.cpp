//===- Backend.cpp - From the LLVM dialect to machine code ----------------===//

#include "Backend.h"

#include "Diagnostics.h"
#include "Support/MakeError.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/Config/Targets.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Passes/StandardInstrumentations.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

#include <mutex>

using namespace mlir;
using namespace mlir::norm;
using llvm::Expected;

void norm::initializeBackends() {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    llvm::InitializeNativeTargetAsmParser();
#if LLVM_HAS_AARCH64_TARGET
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
#endif
#if LLVM_HAS_X86_TARGET
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
#endif
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    // From sm_100, ptxas fuses mul.rn.f32x2 with add.rn.f32x2, although each
    // asks for a rounding of its own. It leaves their scalar forms apart.
    if (auto *option =
            llvm::cl::getRegisteredOptions().lookup("nvptx-no-f32x2"))
      option->addOccurrence(/*pos=*/0, option->ArgStr, "true");
  });
}

Backend::Backend(std::unique_ptr<llvm::TargetMachine> machine)
    : machine(std::move(machine)) {}
Backend::Backend(Backend &&) noexcept = default;
Backend::~Backend() = default;

Backend Backend::createForCPU(const Processor &processor) {
  return Backend(std::unique_ptr<llvm::TargetMachine>(
      processor.target->createTargetMachine(
          processor.triple, processor.name, processor.adjustments,
          llvm::TargetOptions(), llvm::Reloc::PIC_, llvm::CodeModel::Small)));
}

Expected<Backend> Backend::createForGPU(const Chip &chip) {
  initializeBackends();
  llvm::Triple triple("nvptx64-nvidia-cuda");
  std::string problem;
  const llvm::Target *target =
      llvm::TargetRegistry::lookupTarget(triple, problem);
  if (!target)
    return llvm::createStringError(problem);
  return Backend(std::unique_ptr<llvm::TargetMachine>(
      target->createTargetMachine(triple, chip.name,
                                  "+ptx" + std::to_string(chip.ptxVersion),
                                  llvm::TargetOptions(), std::nullopt)));
}

/// A CPU's kernels run as fast after these as after -O2, which takes about half
/// as long again to compile them.
static constexpr StringLiteral kCPUPasses =
    "function(simplifycfg,sroa,early-cse,instcombine<no-verify-fixpoint>,"
    "reassociate,loop-mssa(loop-rotate,licm,simple-loop-unswitch),simplifycfg,"
    "early-cse<memssa>,adce,instcombine<no-verify-fixpoint>,vector-combine,"
    "div-rem-pairs),globaldce,constmerge";

/// The code generators have already vectorized and unrolled, to fit the
/// registers. Doing either again would cost compile time and spills.
static void optimize(llvm::Module &module, llvm::TargetMachine &machine) {
  llvm::PipelineTuningOptions tuning;
  tuning.LoopInterleaving = false;
  tuning.LoopUnrolling = false;
  tuning.LoopVectorization = false;
  tuning.SLPVectorization = false;

  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager callGraph;
  llvm::ModuleAnalysisManager modules;
  llvm::PassInstrumentationCallbacks callbacks;
  llvm::OptNoneInstrumentation skipper(/*DebugLogging=*/false);
  skipper.registerCallbacks(callbacks);
  llvm::PassBuilder builder(&machine, tuning, std::nullopt, &callbacks);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(callGraph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, callGraph, modules);
  llvm::ModulePassManager passes;
  if (machine.getTargetTriple().isNVPTX())
    passes = builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O2);
  else
    llvm::cantFail(builder.parsePassPipeline(passes, kCPUPasses));
  passes.run(module, modules);
}

/// The code between kernels runs once in a call, and grows with the program.
/// LLVM's time for it would grow with the square of that.
static void leaveUnoptimizedIfLong(llvm::Function &function) {
  constexpr unsigned kMaxInstructions = 4096;
  if (!function.getName().starts_with("norm_") ||
      function.getInstructionCount() <= kMaxInstructions)
    return;
  function.addFnAttr(llvm::Attribute::OptimizeNone);
  function.addFnAttr(llvm::Attribute::NoInline);
}

Expected<std::unique_ptr<llvm::Module>>
Backend::translate(Operation *op, llvm::LLVMContext &llvmContext) const {
  MLIRContext *context = op->getContext();
  registerBuiltinDialectTranslation(*context);
  registerGPUDialectTranslation(*context);
  registerLLVMDialectTranslation(*context);
  registerNVVMDialectTranslation(*context);

  // Translation takes the alignment of plain accesses from the layout.
  op->setAttr(
      LLVM::LLVMDialect::getDataLayoutAttrName(),
      StringAttr::get(context,
                      machine->createDataLayout().getStringRepresentation()));
  op->setAttr(LLVM::LLVMDialect::getTargetTripleAttrName(),
              StringAttr::get(context, machine->getTargetTriple().str()));
  std::unique_ptr<llvm::Module> module;
  if (llvm::Error error = captureDiagnostics(context, [&] {
        module = translateModuleToLLVMIR(op, llvmContext, "norm");
        return success(module != nullptr);
      }))
    return error;

  for (llvm::Function &function : *module) {
    leaveUnoptimizedIfLong(function);
    if (function.isDeclaration() || !machine->getTargetTriple().isX86())
      continue;
    // Several AVX-512 processors are tuned to prefer half their width.
    function.addFnAttr("prefer-vector-width", "512");
    // Only with a frame pointer does LLVM align the vectors that it spills. One
    // that straddles two pages makes a streaming loop four times slower.
    function.addFnAttr("frame-pointer", "all");
  }
  optimize(*module, *machine);
  return module;
}

/// Strength reduction rebuilds each address from its formula, and hoists none
/// that divides by a variable. It cannot see through a `freeze`, so those
/// divisions stay outside the inner loops, where they were written.
static void hideDivisions(llvm::Module &module) {
  for (llvm::Function &function : module)
    for (llvm::Instruction &op : llvm::instructions(function)) {
      if (!op.isIntDivRem() || isa<llvm::Constant>(op.getOperand(1)))
        continue;
      auto *hidden = new llvm::FreezeInst(&op, "", std::next(op.getIterator()));
      op.replaceUsesWithIf(
          hidden, [&](llvm::Use &use) { return use.getUser() != hidden; });
    }
}

Expected<std::string> Backend::emit(llvm::Module &module) const {
  hideDivisions(module);

  // Left to itself, LLVM prints a back end's error and exits.
  std::string problem;
  module.getContext().setDiagnosticHandlerCallBack(
      [](const llvm::DiagnosticInfo *diagnostic, void *state) {
        std::string &problem = *static_cast<std::string *>(state);
        if (diagnostic->getSeverity() != llvm::DS_Error || !problem.empty())
          return;
        llvm::raw_string_ostream os(problem);
        llvm::DiagnosticPrinterRawOStream printer(os);
        diagnostic->print(printer);
      },
      &problem);

  SmallString<0> code;
  llvm::raw_svector_ostream os(code);
  llvm::legacy::PassManager passes;
  if (machine->addPassesToEmitFile(passes, os, nullptr,
                                   machine->getTargetTriple().isNVPTX()
                                       ? llvm::CodeGenFileType::AssemblyFile
                                       : llvm::CodeGenFileType::ObjectFile))
    problem = "LLVM has no code emitter for it";
  else
    passes.run(module);
  module.getContext().setDiagnosticHandlerCallBack(nullptr);

  if (!problem.empty())
    return makeError("cannot generate code for {0}: {1}",
                     machine->getTargetCPU(),
                     StringRef(problem).split('\n').first);
  return std::string(code);
}
