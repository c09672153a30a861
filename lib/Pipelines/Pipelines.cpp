//===- Pipelines.cpp - From norm ops to machine-level IR ------------------===//

#include "norm/Pipelines/Pipelines.h"

#include "Codegen/Passes.h"
#include "Conversion/NormToRuntime/NormToRuntime.h"
#include "mlir/Conversion/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Linalg/Passes.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Transforms/Passes.h"
#include "norm/Conversion/NormToLinalg/NormToLinalg.h"
#include "norm/Dialect/Norm/Transforms/Passes.h"

namespace mlir::norm {

using namespace codegen;

static void addCleanup(OpPassManager &pm) {
  pm.addPass(createCanonicalizerPass());
  pm.addPass(createCSEPass());
}

/// From framework ops to fusions.
static void addFusion(OpPassManager &pm) {
  pm.addPass(createDefineEdgeCasesPass({.tensors = true}));
  pm.addPass(createConvertElementwiseToLinalgPass());
  // Its divisions need the guards that all others get.
  pm.addPass(createLowerAffinePass());
  pm.addPass(createInlinePass());
  pm.addPass(createSymbolDCEPass());
  pm.addPass(createSimplifySizesPass());
  pm.addPass(createDecomposeSoftmaxPass());
  pm.addPass(createInsertSizeChecksPass());
  pm.addPass(createEraseGridsPass());
  pm.addPass(createDecomposePass());
  pm.addPass(createLowerCollectivesPass());
  pm.addPass(createLinalgGeneralizeNamedOpsPass());
  pm.addPass(createDefineEdgeCasesPass());
  addCleanup(pm);
  pm.addPass(createBatchExchangesPass());
  pm.addPass(createFusePass());
  addCleanup(pm);
}

static void addBufferization(OpPassManager &pm) {
  pm.addPass(createCheckSupportedPass());
  pm.addPass(createBufferizePass());
  addCleanup(pm);
  pm.addPass(createFindOverwritesPass());
  pm.addPass(createFormMessagesPass());
  pm.addPass(createLowerAssertionsPass());
}

/// From kernels on tiles to kernels on vectors, called without allocating.
static void addVectorization(OpPassManager &pm) {
  pm.addPass(createCSEPass());
  pm.addPass(createPlanMemoryPass());
  pm.addPass(createLowerTileReductionsPass());
  pm.addPass(createVectorizeTilesPass());
  pm.addPass(createLowerLaneScopesPass());
}

/// To simple vector operations, flat memrefs and branches.
static void addFlattening(OpPassManager &pm) {
  pm.addPass(memref::createExpandStridedMetadataPass());
  pm.addPass(createLowerAffinePass());
  pm.addPass(createFlattenVectorsPass());
  pm.addPass(createSCFToControlFlowPass());
}

static void addLLVMConversion(OpPassManager &pm) {
  pm.addPass(createConvertMathToLLVMPass());
  // For the few functions that LLVM has no intrinsic for.
  pm.addPass(createConvertMathToLibmPass());
  pm.addPass(createConvertToLLVMPass());
  pm.addPass(createReconcileUnrealizedCastsPass());
}

void buildNormToCPUPipeline(OpPassManager &pm,
                            const CPUPipelineOptions &options) {
  pm.addPass(createSetCPUTargetPass({.features = options.features,
                                     .vectorBits = options.vectorBits,
                                     .cacheBytes = options.cacheBytes}));
  addFusion(pm);
  pm.addPass(createChooseCPUSchedulesPass({.prefer = options.schedule}));
  addBufferization(pm);
  pm.addPass(createDistributeToCPUPass());
  addVectorization(pm);
  addCleanup(pm);
  pm.addPass(createLegalizeFloatsPass());
  pm.addNestedPass<func::FuncOp>(createLegalizeCPUVectorsPass());
  addFlattening(pm);
  pm.addPass(createConvertNormToRuntimePass());
  addLLVMConversion(pm);
}

void buildNormToGPUPipeline(OpPassManager &pm,
                            const GPUPipelineOptions &options) {
  pm.addPass(createSetGPUTargetPass({.chip = options.chip}));
  addFusion(pm);
  pm.addPass(createChooseGPUSchedulesPass({.prefer = options.schedule}));
  addBufferization(pm);
  pm.addPass(createDistributeToGPUPass());
  addVectorization(pm);
  pm.addNestedPass<gpu::GPUModuleOp>(createLowerThreadScopesPass());
  addCleanup(pm);
}

void buildNormToNVVMPipeline(OpPassManager &pm,
                             const GPUPipelineOptions &options) {
  buildNormToGPUPipeline(pm, options);
  pm.addNestedPass<gpu::GPUModuleOp>(createSplitOffsetsPass());
  pm.addNestedPass<gpu::GPUModuleOp>(createCSEPass());
  pm.addNestedPass<gpu::GPUModuleOp>(createNarrowIndicesPass());
  pm.addNestedPass<gpu::GPUModuleOp>(createLegalizeFloatsPass({.gpu = true}));
  // The host code may compute scalars, on any CPU.
  pm.addNestedPass<func::FuncOp>(createLegalizeFloatsPass());
  pm.addNestedPass<func::FuncOp>(createLegalizeCPUVectorsPass());
  addFlattening(pm);
  pm.addPass(createConvertNormToRuntimePass());
  pm.addNestedPass<gpu::GPUModuleOp>(createLowerKernelsToNVVMPass());
  addLLVMConversion(pm);
}

void buildRaisePipeline(OpPassManager &pm) { pm.addPass(createRaisePass()); }

void registerPipelines() {
  PassPipelineRegistration<>("norm-to-fusions",
                             "Stop where schedules are chosen", addFusion);
  PassPipelineRegistration<CPUPipelineOptions>(
      "norm-to-cpu", "Compile to vectorized, threaded code in the LLVM dialect",
      buildNormToCPUPipeline);
  PassPipelineRegistration<GPUPipelineOptions>(
      "norm-to-gpu", "Compile to kernels in the gpu dialect",
      buildNormToGPUPipeline);
  PassPipelineRegistration<GPUPipelineOptions>(
      "norm-to-nvvm", "Compile to NVVM kernels and LLVM-dialect host code",
      buildNormToNVVMPipeline);
}

} // namespace mlir::norm
