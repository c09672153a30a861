//===- Target.cpp - What a module is compiled for -------------------------===//

#include "Codegen/Target.h"

#include "Codegen/Passes.h"
#include "Support/CPUFeatures.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_SETCPUTARGETPASS
#define GEN_PASS_DEF_SETGPUTARGETPASS
#include "Codegen/Passes.h.inc"

using kernel::CPUTargetAttr;
using kernel::GPUTargetAttr;
using TargetHelper = kernel::KernelDialect::TargetAttrHelper;

Attribute getTarget(ModuleOp module) {
  return TargetHelper(module.getContext()).getAttr(module);
}

Chip getGPU(ModuleOp module) {
  auto gpu = dyn_cast_if_present<GPUTargetAttr>(getTarget(module));
  return *findChip(gpu ? gpu.describe() : std::string(kDefaultChip));
}

CPUTargetAttr getCPU(ModuleOp module) {
  if (auto cpu = dyn_cast_if_present<CPUTargetAttr>(getTarget(module)))
    return cpu;
  return CPUTargetAttr::get(module.getContext(),
                            CPUFeatures("").getVectorBits(),
                            getHostCacheBytes(), /*features=*/"");
}

namespace {
struct SetGPUTargetPass : impl::SetGPUTargetPassBase<SetGPUTargetPass> {
  using Base::Base;

  void runOnOperation() override {
    MLIRContext *context = &getContext();
    std::optional<Chip> gpu =
        chip.empty() ? getGPU(getOperation()) : findChip(chip.getValue());
    if (!gpu) {
      emitError(UnknownLoc::get(context), describeUnknownChip(chip.getValue()));
      return signalPassFailure();
    }
    TargetHelper(context).setAttr(
        getOperation(),
        GPUTargetAttr::get(context, gpu->name, gpu->multiprocessors,
                           gpu->sharedKilobytes, gpu->l2Kilobytes,
                           gpu->clusterBlocks));
  }
};

struct SetCPUTargetPass : impl::SetCPUTargetPassBase<SetCPUTargetPass> {
  using Base::Base;

  void runOnOperation() override {
    MLIRContext *context = &getContext();
    CPUTargetAttr old = getCPU(getOperation());
    int64_t bits = vectorBits         ? vectorBits
                   : features.empty() ? old.getVectorBits()
                                      : CPUFeatures(features).getVectorBits();
    auto cpu = CPUTargetAttr::getChecked(
        [&] { return emitError(UnknownLoc::get(context)); }, context, bits,
        cacheBytes ? cacheBytes : old.getCacheBytes(),
        features.empty() ? old.getFeatures() : StringRef(features));
    if (!cpu)
      return signalPassFailure();
    TargetHelper(context).setAttr(getOperation(), cpu);
  }
};
} // namespace

} // namespace mlir::norm::codegen
