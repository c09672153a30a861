//===- Compiler.cpp - From a module to machine code -----------------------===//

#include "norm/Compiler/Compiler.h"

#include "Backend.h"
#include "Diagnostics.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/PassManager.h"
#include "norm/Compiler/SimulatorLowering.h"
#include "norm/Pipelines/Pipelines.h"
#include "norm/Support/MakeError.h"
#include "llvm/IR/Module.h"

using namespace mlir;
using namespace mlir::norm;
using llvm::Error;
using llvm::Expected;

StringRef norm::getName(Target target) {
  static constexpr StringLiteral kNames[] = {"cpu", "cuda", "cuda-sim"};
  return kNames[static_cast<int>(target)];
}

Expected<Target> norm::parseTarget(StringRef name) {
  for (Target target : {Target::CPU, Target::CUDA, Target::CUDASim})
    if (name == getName(target))
      return target;
  return makeError("unknown target '{0}'; use cpu, cuda or cuda-sim", name);
}

static Error lower(ModuleOp module, const CompileOptions &options) {
  PassManager passes(module.getContext());
  if (options.target == Target::CPU) {
    CPUPipelineOptions pipeline;
    pipeline.schedule = options.schedule;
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
                                            const Backend &host) {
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

  if (target == Target::CUDA)
    return gpu->emit(*module);
  if (Error error = sim::lowerForSimulator(
          *module, host.getMachine(), getImageSymbol(kernels.getName().str())))
    return error;
  return host.emit(*module);
}

Expected<CompiledProgram> norm::compile(ModuleOp source,
                                        const CompileOptions &options) {
  const Chip *chip = findChip(options.chip);
  if (!chip)
    return llvm::createStringError(describeUnknownChip(options.chip));

  CompiledProgram program;
  program.target = options.target;
  for (auto function : source.getOps<func::FuncOp>())
    if (function.isPublic())
      if (Error error = Signature::get(function).moveInto(
              program.signatures.emplace_back()))
        return error;

  OwningOpRef<ModuleOp> module = source.clone();
  if (Error error = lower(*module, options))
    return error;

  Expected<Backend> host = Backend::createForHost();
  if (!host)
    return host.takeError();
  if (auto modules = module->getOps<gpu::GPUModuleOp>(); !modules.empty()) {
    gpu::GPUModuleOp kernels = *modules.begin();
    program.deviceModule = kernels.getName();
    if (Error error = compileKernels(kernels, options.target, *chip, *host)
                          .moveInto(program.deviceCode))
      return error;
    kernels.erase();
  }

  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> hostModule;
  if (Error error = host->translate(*module, context).moveInto(hostModule))
    return error;
  if (Error error = host->emit(*hostModule).moveInto(program.hostCode))
    return error;
  return program;
}
