//===- Compiler.cpp - From a module to machine code -----------------------===//

#include "norm/Compiler/Compiler.h"

#include "Backend.h"
#include "Compile.h"
#include "Diagnostics.h"
#include "Dump.h"
#include "Support/MakeError.h"
#include "Target/Sim/SimulatorLowering.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassInstrumentation.h"
#include "mlir/Pass/PassManager.h"
#include "norm/Pipelines/Pipelines.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/ScopedPrinter.h"

using namespace mlir;
using namespace mlir::norm;
using llvm::Error;
using llvm::Expected;

StringRef norm::stringifyTarget(Target target) {
  static constexpr StringLiteral kNames[] = {"cpu", "cuda", "cuda-sim"};
  return kNames[static_cast<int>(target)];
}

Expected<Target> norm::parseTarget(StringRef name) {
  for (Target target : {Target::CPU, Target::CUDA, Target::CUDASim})
    if (name == stringifyTarget(target))
      return target;
  return makeError("unknown target '{0}'; use cpu, cuda or cuda-sim", name);
}

template <typename Module>
static void show(StageObserver observer, StringRef name, Module &module) {
  if (observer)
    observer(name, llvm::to_string(module));
}

namespace {
class ShowAfterPasses : public PassInstrumentation {
public:
  ShowAfterPasses(StageObserver observer, ModuleOp module)
      : observer(observer), module(module) {}

  void runAfterPass(Pass *pass, Operation *) override {
    // What runs a nested pipeline is a pass too, without a name.
    if (!pass->getArgument().empty())
      show(observer, pass->getArgument(), module);
  }

private:
  StageObserver observer;
  ModuleOp module;
};
} // namespace

static Error lower(ModuleOp module, const CompileOptions &options,
                   const Processor &processor, StageObserver observer) {
  PassManager passes(module.getContext());
  if (observer)
    passes.addInstrumentation(
        std::make_unique<ShowAfterPasses>(observer, module));
  if (options.target == Target::CPU) {
    CPUPipelineOptions pipeline;
    pipeline.schedule = options.schedule;
    pipeline.features = processor.features;
    // Code for a named CPU does not depend on the machine that compiles it.
    if (!processor.isHost)
      pipeline.cacheBytes = int64_t{32} << 20;
    buildNormToCPUPipeline(passes, pipeline);
  } else {
    GPUPipelineOptions pipeline;
    pipeline.schedule = options.schedule;
    pipeline.chip = options.chip;
    buildNormToNVVMPipeline(passes, pipeline);
  }
  return captureDiagnostics(module.getContext(),
                            [&] { return passes.run(module); });
}

static Expected<std::string> compileKernels(gpu::GPUModuleOp kernels,
                                            Target target, const Chip &chip,
                                            const Backend &host,
                                            StageObserver observer) {
  Expected<Backend> gpu = Backend::createForGPU(chip);
  if (!gpu)
    return gpu.takeError();
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> module;
  if (Error error = gpu->translate(kernels, context).moveInto(module))
    return error;
  for (const llvm::Function &function : *module)
    if (function.isDeclaration() && !function.isIntrinsic() &&
        !function.use_empty())
      return makeError("a kernel calls '{0}', but GPU code is linked with no "
                       "library; use other ops, or the target cpu",
                       function.getName());

  show(observer, "device-llvm", *module);
  if (target == Target::CUDA)
    return gpu->emit(*module);
  if (Error error = sim::lowerForSimulator(
          *module, host.getMachine(), getImageSymbol(kernels.getName().str())))
    return error;
  return host.emit(*module);
}

static Expected<CompiledProgram> compileStages(ModuleOp source,
                                               const CompileOptions &options,
                                               StageObserver observer,
                                               HostEditor editHost) {
  std::optional<Chip> chip = findChip(options.chip);
  if (!chip)
    return llvm::createStringError(describeUnknownChip(options.chip));

  Expected<Processor> processor = Processor::get(options.cpu, options.triple);
  if (!processor)
    return processor.takeError();

  CompiledProgram::Contents program;
  program.target = options.target;
  program.cpu = options.cpu;
  program.triple = options.triple;
  for (auto function : source.getOps<func::FuncOp>())
    if (function.isPublic())
      if (Error error = Signature::get(function).moveInto(
              program.signatures.emplace_back()))
        return error;

  show(observer, "input", source);
  OwningOpRef<ModuleOp> module = source.clone();
  if (Error error = lower(*module, options, *processor, observer))
    return error;

  Backend host = Backend::createForCPU(*processor);
  if (auto modules = module->getOps<gpu::GPUModuleOp>(); !modules.empty()) {
    gpu::GPUModuleOp kernels = *modules.begin();
    program.deviceModule = kernels.getName();
    if (Error error =
            compileKernels(kernels, options.target, *chip, host, observer)
                .moveInto(program.deviceCode))
      return error;
    kernels.erase();
  }

  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> hostModule;
  if (Error error = host.translate(*module, context).moveInto(hostModule))
    return error;
  if (editHost)
    if (Error error = editHost(*hostModule, program))
      return error;
  show(observer, "host-llvm", *hostModule);
  if (Error error = host.emit(*hostModule).moveInto(program.hostCode))
    return error;
  return CompiledProgram(std::move(program));
}

Expected<CompiledProgram> norm::compile(ModuleOp source,
                                        const CompileOptions &options,
                                        StageObserver observer) {
  return compile(source, options, observer, /*editHost=*/nullptr);
}

Expected<CompiledProgram> norm::compile(ModuleOp source,
                                        const CompileOptions &options,
                                        StageObserver observer,
                                        HostEditor editHost) {
  std::string root = getDumpRoot();
  if (root.empty())
    return compileStages(source, options, observer, editHost);
  auto functions = source.getOps<func::FuncOp>();
  auto first = llvm::find_if(functions,
                             [](func::FuncOp each) { return each.isPublic(); });
  Dump dump(root, first == functions.end() ? "module" : (*first).getName());
  auto observeAndDump = [&](StringRef stage, StringRef text) {
    dump.add(stage, text);
    if (observer)
      observer(stage, text);
  };
  Expected<CompiledProgram> program =
      compileStages(source, options, observeAndDump, editHost);
  if (!program)
    return program;
  if (!program->getPTX().empty())
    dump.add("ptx", program->getPTX());
  if (Error error = dump.finish())
    return error;
  return program;
}
