//===- Distribution.cpp - What distribution does on every target ----------===//

#include "Common/Distribution.h"
#include "Common/Memory.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::norm::codegen {

using kernel::ScheduleKind;

LogicalResult Distribution::run() {
  SmallVector<Operation *> ops;
  module.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (!isa<kernel::FusionOp, linalg::LinalgOp>(op))
      return WalkResult::advance();
    ops.push_back(op);
    return WalkResult::skip();
  });
  for (Operation *op : ops) {
    if (op->getNumResults() != 0)
      return op->emitOpError("is on tensors; run --norm-bufferize first");
    if (auto fusion = dyn_cast<kernel::FusionOp>(op)) {
      if (failed(distribute(fusion)))
        return failure();
    } else {
      distributePlainly(cast<linalg::LinalgOp>(op));
    }
    op->erase();
  }
  return success();
}

//===----------------------------------------------------------------------===//
// Fusions
//===----------------------------------------------------------------------===//

LogicalResult Distribution::distribute(kernel::FusionOp op) {
  ArrayAttr schedules = op.getSchedulesAttr();
  if (!schedules)
    return op.emitOpError("has no schedules; choose them first");
  KernelBuilder b(op);
  Fusion fusion(b, op);
  for (auto attribute : schedules.getAsRange<kernel::ScheduleAttr>()) {
    kernel::Schedule schedule = attribute.getFields();
    std::optional<std::string> problem = Tiling::check(fusion, schedule);
    if (problem || (problem = check(fusion, schedule)))
      return op.emitOpError("cannot use ") << attribute << ": " << *problem;
  }
  emitFirstThatApplies(b, fusion, schedules.getValue());
  return success();
}

void Distribution::emitFirstThatApplies(KernelBuilder &b, const Fusion &fusion,
                                        ArrayRef<Attribute> schedules) {
  if (schedules.empty()) {
    kernel::CheckOp::create(
        b, Predicate(false).get(b),
        "none of the given schedules allows these sizes and addresses; end the "
        "list with one that has no limits and a vector of 1",
        ValueRange());
    return;
  }
  auto first = cast<kernel::ScheduleAttr>(schedules.front());
  buildIf(
      b, applies(b, fusion, first.getFields()), [&] { emit(b, fusion, first); },
      [&] { emitFirstThatApplies(b, fusion, schedules.drop_front()); });
}

static Value allocate(KernelBuilder &b, Type element, const Index &size) {
  return memref::AllocOp::create(b, ArrayRef(getAsOpFoldResult(size.get(b))),
                                 element);
}

Distribution::Merge Distribution::allocateMerge(KernelBuilder &b,
                                                const Tiling &tiling) {
  const Fusion &fusion = tiling.fusion;
  Index statistics = product(fusion.getSizes(fusion.getKeptAxes()));
  Index size = tiling.chunks * statistics;
  return {MomentsBuffer::create(
              [&] { return allocate(b, fusion.getStatisticsType(), size); }),
          tiling.chunks, statistics};
}

void Distribution::emit(KernelBuilder &b, const Fusion &fusion,
                        kernel::ScheduleAttr attribute) {
  kernel::Schedule schedule = attribute.getFields();
  Values data = llvm::map_to_vector(
      fusion.getData(), [](const Operand &operand) { return operand.buffer; });
  if (schedule.kind != ScheduleKind::Split)
    return emitPanels(b, fusion, schedule,
                      {stringifyEnum(schedule.kind), attribute, data});

  Merge merge = emitPartials(b, fusion, schedule, {"partial", attribute, data});
  if (fusion.dataOutputs.empty())
    return emitMerge(b, fusion, schedule, merge, {"merge", attribute, data});

  // The merged moments are two more outputs of the merge, and two more inputs
  // of a fusion that has no reduction left.
  Fusion merging = fusion, applying = fusion;
  for (Value moment : {fusion.mean, fusion.m2}) {
    Operand stored{allocate(b, moment.getType(), merge.statistics),
                   fusion.getKeptAxes(), moment};
    merging.statisticOutputs.push_back(stored);
    applying.inputs.push_back(stored);
  }
  applying.reducedValue = {};
  applying.statisticOutputs.clear();
  applying.sideOutputs.clear();
  emitMerge(b, merging, schedule, merge, {"merge", attribute, data});
  emitPanels(b, applying, schedule, {"apply", attribute, data});
}

Predicate Distribution::isAligned(KernelBuilder &b, ArrayRef<Operand> operands,
                                  int64_t vector) {
  Predicate aligned = true;
  if (vector == 1)
    return aligned;
  for (const Operand &operand : operands) {
    Index address(
        b, memref::ExtractAlignedPointerAsIndexOp::create(b, operand.buffer));
    aligned =
        aligned & equal(address % (vector * operand.getElementBytes()), 0);
  }
  return aligned;
}

//===----------------------------------------------------------------------===//
// Other linalg ops
//===----------------------------------------------------------------------===//

/// The body of `op` at one point of its loops.
static void emitPoint(KernelBuilder &b, linalg::LinalgOp op,
                      ArrayRef<Index> point) {
  Values indices =
      llvm::map_to_vector(point, [&](const Index &i) { return i.get(b); });
  auto locate = [&](OpOperand &operand) {
    return affine::expandAffineMap(b, b.getLoc(),
                                   op.getMatchingIndexingMap(&operand), indices)
        .value_or(SmallVector<Value, 8>());
  };
  IRMapping mapping;
  for (OpOperand *operand : op.getOpOperandsMatchingBBargs()) {
    Value element = operand->get();
    if (isa<MemRefType>(element.getType()) &&
        op.payloadUsesValueFromOperand(operand))
      element = memref::LoadOp::create(b, element, locate(*operand));
    mapping.map(op.getMatchingBlockArgument(operand), element);
  }
  for (Operation &inner : op.getBlock()->without_terminator()) {
    if (auto index = dyn_cast<linalg::IndexOp>(inner)) {
      mapping.map(index, indices[index.getDim()]);
      continue;
    }
    b.clone(inner, mapping)->walk([&](linalg::IndexOp nested) {
      nested.replaceAllUsesWith(indices[nested.getDim()]);
      nested.erase();
    });
  }
  for (auto [output, value] :
       llvm::zip(op.getDpsInitsMutable(),
                 op.getBlock()->getTerminator()->getOperands()))
    memref::StoreOp::create(b, mapping.lookupOrDefault(value), output.get(),
                            locate(output));
}

/// A worker per point of the parallel loops, which runs the others in order.
void Distribution::distributePlainly(linalg::LinalgOp op) {
  KernelBuilder b(op);
  SmallVector<Index> sizes = llvm::map_to_vector(
      op.createLoopRanges(b, b.getLoc()), [&](const Range &range) {
        return Index(
            b, getValueOrCreateConstantIndexOp(b, b.getLoc(), range.size));
      });
  SmallVector<unsigned> parallel, reductions;
  op.getParallelDims(parallel);
  op.getReductionDims(reductions);
  SmallVector<Index> parallelSizes =
      llvm::map_to_vector(parallel, [&](unsigned loop) { return sizes[loop]; });

  SmallVector<Index> point(sizes.size());
  std::function<void(ArrayRef<unsigned>)> emitLoops =
      [&](ArrayRef<unsigned> loops) {
        if (loops.empty())
          return emitPoint(b, op, point);
        buildFor(b, 0, sizes[loops.front()], 1, [&](Index index) {
          point[loops.front()] = index;
          emitLoops(loops.drop_front());
        });
      };
  emitForEach(b, product(parallelSizes),
              {"plain", b.getStringAttr("plain"), op->getOperands()},
              [&](Index linear) {
                for (auto [loop, index] :
                     llvm::zip(parallel, delinearize(linear, parallelSizes)))
                  point[loop] = index;
                emitLoops(reductions);
              });
}

//===----------------------------------------------------------------------===//
// Outlining
//===----------------------------------------------------------------------===//

std::string Distribution::getKernelName(KernelBuilder &b, StringRef stage) {
  std::string stem = stage.str() + "_";
  if (auto function =
          b.getBlock()->getParent()->getParentOfType<FunctionOpInterface>())
    for (char c : function.getName())
      stem += llvm::isAlnum(c) ? c : '_';
  std::string name = stem;
  for (int suffix = 1;
       module.lookupSymbol(name) || !kernelNames.insert(name).second; ++suffix)
    name = stem + "_" + std::to_string(suffix);
  return name;
}

Values Distribution::isolate(KernelBuilder &b, FunctionOpInterface kernel,
                             const Launch &launch, std::string &roles) {
  Block &entry = kernel.front();
  ImplicitLocOpBuilder inside(b.getLoc(), &entry, entry.begin());
  Values operands;
  unsigned arguments = kernel.getNumArguments();
  IRMapping mapping;
  auto pass = [&](Value value, char role) -> Value {
    operands.push_back(value);
    roles += role;
    // A GPU kernel's shared arrays are arguments too, and come last.
    return entry.insertArgument(arguments++, value.getType(), value.getLoc());
  };

  std::function<Value(Value)> capture = [&](Value value) -> Value {
    if (Value known = mapping.lookupOrNull(value))
      return known;
    Operation *op = value.getDefiningOp();
    auto type = dyn_cast<MemRefType>(value.getType());
    if (matchPattern(value, m_Constant()) || isGlobal(value)) {
      llvm::for_each(op->getOperands(), capture);
      inside.clone(*op, mapping);
      // A GPU has its own copy of a constant.
      if (auto get = dyn_cast<memref::GetGlobalOp>(op);
          get &&
          !SymbolTable::lookupSymbolIn(kernel->getParentOp(), get.getName()))
        OpBuilder(kernel).clone(
            *SymbolTable::lookupNearestSymbolFrom(get, get.getNameAttr()));
    } else if (!type) {
      mapping.map(value, pass(value, 's'));
    } else {
      // A memref crosses as a bare pointer, and whatever its type leaves open.
      auto parts = memref::ExtractStridedMetadataOp::create(b, value);
      Value base = pass(parts.getBaseBuffer(),
                        llvm::is_contained(launch.data, value) ? 'd' : 'p');
      auto get = [&](int64_t known, Value part) -> OpFoldResult {
        if (ShapedType::isStatic(known))
          return b.getIndexAttr(known);
        return capture(part);
      };
      auto [strides, offset] = type.getStridesAndOffset();
      SmallVector<OpFoldResult> newSizes, newStrides;
      for (int64_t dim : llvm::seq(type.getRank())) {
        newSizes.push_back(get(type.getDimSize(dim), parts.getSizes()[dim]));
        newStrides.push_back(get(strides[dim], parts.getStrides()[dim]));
      }
      OpFoldResult newOffset = get(offset, parts.getOffset());
      mapping.map(value, memref::ReinterpretCastOp::create(inside, type, base,
                                                           newOffset, newSizes,
                                                           newStrides));
    }
    return mapping.lookup(value);
  };

  SmallVector<OpOperand *> outside;
  kernel->walk([&](Operation *op) {
    for (OpOperand &use : op->getOpOperands())
      if (!kernel.getFunctionBody().isAncestor(use.get().getParentRegion()))
        outside.push_back(&use);
  });
  for (OpOperand *use : outside)
    use->set(capture(use->get()));
  kernel.setType(b.getFunctionType(
      ValueRange(entry.getArguments().take_front(arguments)).getTypes(), {}));
  return operands;
}

void Distribution::describe(Operation *launchOp, const Launch &launch,
                            StringRef roles) {
  MLIRContext *context = launchOp->getContext();
  auto *dialect = context->getLoadedDialect<kernel::KernelDialect>();
  dialect->getScheduleAttrHelper().setAttr(launchOp, launch.schedule);
  dialect->getRolesAttrHelper().setAttr(launchOp,
                                        StringAttr::get(context, roles));
}

} // namespace mlir::norm::codegen
