//===- NormToRuntime.cpp - Calls to the runtime ---------------------------===//

#include "Conversion/NormToRuntime/NormToRuntime.h"

#include "RuntimeBuilder.h"

#include "Dialect/Kernel/IR/Kernel.h"
#include "Dialect/Kernel/IR/Verdict.h"
#include "Runtime/ABI.h"
#include "Support/Printable.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "norm/Dialect/Norm/IR/Norm.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::norm {

#define GEN_PASS_DEF_CONVERTNORMTORUNTIMEPASS
#include "Conversion/NormToRuntime/NormToRuntime.h.inc"

// The structures of the ABI are made of 64-bit words.
static constexpr int64_t kWord = sizeof(int64_t);
static constexpr int64_t kWorkspaceWord =
    offsetof(NormContext, workspace) / kWord;
static constexpr int64_t kWorldWord = offsetof(NormContext, world) / kWord;
static constexpr int64_t kValueWords = sizeof(NormValue) / kWord;
static constexpr int64_t kDataWord = offsetof(NormValue, data) / kWord;
static constexpr int64_t kShapeWord = offsetof(NormValue, shape) / kWord;

/// "name (file:line:column)", or as much of that as `loc` has.
static std::string spellOut(Location loc) {
  std::string place;
  if (auto file = loc->findInstanceOf<FileLineColLoc>())
    place = llvm::formatv("{0}:{1}:{2}", file.getFilename().getValue(),
                          file.getLine(), file.getColumn());
  if (auto name = loc->findInstanceOf<NameLoc>())
    return name.getName().str() + (place.empty() ? "" : " (" + place + ")");
  return place.empty() ? "an unknown location" : place;
}

namespace {
/// Converts one function in place.
class FunctionConversion {
public:
  FunctionConversion(func::FuncOp function, SymbolTable &symbols)
      : function(function), b(function, symbols),
        dialect(b.getContext()->getLoadedDialect<kernel::KernelDialect>()),
        oldArguments(function.getArguments()) {}

  void convertWorker();
  void convertEntry();
  void convertQuery(func::FuncOp entry);

private:
  Value addPointerArgument() {
    return function.front().addArgument(b.getPointerType(), b.getLoc());
  }
  void unpack(Value values, ArrayRef<BlockArgument> arguments, int64_t results);
  void finish(bool returnsStatus);
  void convertOps();
  Value buildKernel(Operation *launch, StringRef module, StringRef name,
                    ValueRange arguments);
  Value buildParameters(ValueRange arguments);
  void convert(gpu::LaunchFuncOp op);
  void convert(gpu::MemcpyOp op);
  void convert(gpu::MemsetOp op);
  void convert(kernel::ResidentBlocksOp op);
  void convert(kernel::ParallelOp op);
  Value countRanks(Value communicator);
  void convert(kernel::RanksOp op);
  void convert(kernel::SendOp op);
  void convert(kernel::CheckOp op);
  void convert(WorldOp op);

  func::FuncOp function;
  RuntimeBuilder b;
  kernel::KernelDialect *dialect;
  SmallVector<BlockArgument> oldArguments;
  Value context, workspace;
};
} // namespace

//===----------------------------------------------------------------------===//
// Signatures
//===----------------------------------------------------------------------===//

/// Rebuilds `arguments` from an array of NormValue. The last `results` of them
/// are results.
void FunctionConversion::unpack(Value values, ArrayRef<BlockArgument> arguments,
                                int64_t results) {
  for (BlockArgument argument : arguments) {
    int64_t index = argument.getArgNumber();
    Value data = b.loadPointer(values, index * kValueWords + kDataWord);
    auto type = dyn_cast<MemRefType>(argument.getType());
    if (!type) {
      argument.replaceAllUsesWith(isa<CommunicatorType>(argument.getType())
                                      ? b.raise(data, argument.getType())
                                      : b.loadScalar(data, argument.getType()));
      continue;
    }
    int64_t result = index - (std::ssize(arguments) - results);
    Value shape = b.loadPointer(values, index * kValueWords + kShapeWord);
    SmallVector<Value> sizes;
    for (int64_t dim : llvm::seq(type.getRank())) {
      Value size = b.loadScalar(b.getWord(shape, dim), b.getI64Type());
      sizes.push_back(size);
      bool isStatic = !type.isDynamicDim(dim);
      Value expected = b.getI64(isStatic ? type.getDimSize(dim) : 0);
      b.require(LLVM::ICmpOp::create(b,
                                     isStatic ? LLVM::ICmpPredicate::eq
                                              : LLVM::ICmpPredicate::sge,
                                     size, expected),
                llvm::formatv("{0} {1} has {{0} elements on axis {2}, but must "
                              "have {3}{{1}",
                              result < 0 ? "argument" : "result",
                              result < 0 ? index : result, dim,
                              isStatic ? "" : "at least ")
                    .str(),
                {size, expected});
    }
    argument.replaceAllUsesWith(b.raise(data, type, sizes));
  }
}

void FunctionConversion::finish(bool returnsStatus) {
  function.front().eraseArguments(0, oldArguments.size());
  SmallVector<Type> results(returnsStatus, b.getI32Type());
  function.setType(
      b.getFunctionType(function.front().getArgumentTypes(), results));
  function->setDiscardableAttrs(ArrayRef<NamedAttribute>());
}

void FunctionConversion::convertWorker() {
  Value parameters = addPointerArgument();
  for (BlockArgument bound :
       ArrayRef(oldArguments).take_front(kernel::kWorkerIndices))
    bound.replaceAllUsesWith(
        b.raise(function.front().addArgument(b.getI64Type(), b.getLoc()),
                bound.getType()));
  for (BlockArgument argument :
       ArrayRef(oldArguments).drop_front(kernel::kWorkerIndices)) {
    Value address = b.loadPointer(parameters, argument.getArgNumber() -
                                                  kernel::kWorkerIndices);
    Type type = argument.getType();
    argument.replaceAllUsesWith(isa<MemRefType>(type)
                                    ? b.raise(b.loadPointer(address, 0), type)
                                    : b.loadScalar(address, type));
  }
  finish(/*returnsStatus=*/false);
  function->setAttr(
      "llvm.linkage",
      LLVM::LinkageAttr::get(b.getContext(), LLVM::Linkage::Internal));
}

static void returnSuccess(RuntimeBuilder &b, func::ReturnOp op) {
  b.setInsertionPoint(op);
  op->setOperands(
      LLVM::ConstantOp::create(b, b.getI32Type(), NORM_SUCCESS).getResult());
}

void FunctionConversion::convertEntry() {
  SmallVector<func::ReturnOp> returns(function.getOps<func::ReturnOp>());
  context = addPointerArgument();
  Value address = b.loadPointer(context, kWorkspaceWord);
  workspace = b.raise(address, oldArguments.back().getType(), b.getI64(0));
  oldArguments.back().replaceAllUsesWith(workspace);
  unpack(addPointerArgument(), ArrayRef(oldArguments).drop_back(),
         dialect->getResultsAttrHelper().getAttr(function).getInt());
  convertOps();
  for (func::ReturnOp op : returns)
    returnSuccess(b, op);
  finish(/*returnsStatus=*/true);
}

void FunctionConversion::convertQuery(func::FuncOp entry) {
  SmallVector<func::ReturnOp> returns(function.getOps<func::ReturnOp>());
  Value values = addPointerArgument(), workspaceBytes = addPointerArgument();
  unpack(values, oldArguments, /*results=*/0);
  convertOps();
  for (func::ReturnOp op : returns) {
    b.setInsertionPoint(op);
    auto size = op.getOperands().begin();
    for (BlockArgument result :
         entry.getArguments().drop_front(oldArguments.size()).drop_back()) {
      Value shape = b.loadPointer(values, result.getArgNumber() * kValueWords +
                                              kShapeWord);
      for (int64_t dim :
           llvm::seq(cast<MemRefType>(result.getType()).getRank())) {
        Value word = b.getWord(shape, dim);
        LLVM::StoreOp::create(b, b.lower(*size++), word);
      }
    }
    LLVM::StoreOp::create(b, b.lower(*size), workspaceBytes);
    returnSuccess(b, op);
  }
  finish(/*returnsStatus=*/true);
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

void FunctionConversion::convertOps() {
  SmallVector<Operation *> ops(llvm::make_pointer_range(function.getOps()));
  // Most of these split their block, which moves all the ops behind them.
  for (Operation *op : llvm::reverse(ops))
    TypeSwitch<Operation *>(op)
        .Case<gpu::LaunchFuncOp, gpu::MemcpyOp, gpu::MemsetOp,
              kernel::ResidentBlocksOp, kernel::ParallelOp, kernel::RanksOp,
              kernel::SendOp, kernel::CheckOp, WorldOp>([&](auto typed) {
          b.setInsertionPoint(op);
          b.setLoc(op->getLoc());
          convert(typed);
          op->erase();
        });
}

Value FunctionConversion::buildKernel(Operation *launch, StringRef module,
                                      StringRef name, ValueRange arguments) {
  std::string roles = dialect->getRolesAttrHelper().getAttr(launch).str();
  for (auto [role, argument] : llvm::zip(roles, arguments)) {
    Value root = argument;
    while (isa_and_present<ViewLikeOpInterface>(root.getDefiningOp()))
      root = root.getDefiningOp()->getOperand(0);
    if (root == workspace && NormRole{role} != NormRole::Scalar)
      role = static_cast<char>(NormRole::Workspace);
  }
  Attribute attribute = dialect->getScheduleAttrHelper().getAttr(launch);
  std::string schedule;
  if (auto text = dyn_cast<StringAttr>(attribute))
    schedule = text.str();
  else
    llvm::raw_string_ostream(schedule) << attribute;
  return b.buildKernel(module, name, schedule, roles);
}

Value FunctionConversion::buildParameters(ValueRange arguments) {
  Value words = b.buildArray(llvm::map_to_vector(
      arguments, [&](Value each) { return b.lower(each); }));
  return b.buildArray(
      llvm::map_to_vector(llvm::seq(std::ssize(arguments)), [&](int64_t index) {
        return b.getWord(words, index);
      }));
}

void FunctionConversion::convert(gpu::LaunchFuncOp op) {
  auto lowerOr = [&](Value value, int64_t absent) {
    return value ? b.lower(value, /*widen=*/true) : b.getI64(absent);
  };
  Value grid = b.buildArray(
      {b.lower(op.getGridSizeX()), b.lower(op.getBlockSizeX()),
       lowerOr(op.getDynamicSharedMemorySize(), 0),
       lowerOr(op.getClusterSizeX(), 1),
       b.getI64(dialect->getCooperativeAttrHelper().isAttrPresent(op))});
  b.call("normRtLaunch",
         {context,
          buildKernel(op, op.getKernelModuleName(), op.getKernelName(),
                      op.getKernelOperands()),
          grid, buildParameters(op.getKernelOperands())});
}

void FunctionConversion::convert(gpu::MemcpyOp op) {
  int64_t bytes = static_cast<int64_t>(llvm::PowerOf2Ceil(
      DataLayout().getTypeSize(op.getSrc().getType().getElementType())));
  b.call("normRtRead", {context, b.lower(op.getDst()),
                        b.getFirstElement(op.getSrc()), b.getI64(bytes)});
}

void FunctionConversion::convert(gpu::MemsetOp op) {
  Value length = b.lower(b.createOrFold<memref::DimOp>(op.getDst(), 0));
  Value bytes = LLVM::MulOp::create(
      b, length, b.getI64(op.getValue().getType().getIntOrFloatBitWidth() / 8));
  b.call("normRtZero", {context, b.lower(op.getDst()), bytes});
}

void FunctionConversion::convert(kernel::ResidentBlocksOp op) {
  SymbolRefAttr name = op.getKernel();
  Value one = b.getI64(1), blocks = b.buildArray(one);
  Value cluster = op.getClusterBlocks();
  b.call(
      "normRtCountResidentBlocks",
      {context,
       b.buildKernel(name.getRootReference(), name.getLeafReference(), "", ""),
       b.buildArray({one, b.lower(op.getThreads()),
                     b.lower(op.getSharedBytes()),
                     cluster ? b.lower(cluster) : one, b.getI64(!cluster)}),
       blocks});
  op.replaceAllUsesWith(b.loadScalar(blocks, op.getType()));
}

void FunctionConversion::convert(kernel::ParallelOp op) {
  Type i64 = b.getI64Type();
  Value worker = func::ConstantOp::create(
      b, b.getFunctionType({b.getPointerType(), i64, i64, i64}, {}),
      op.getWorker());
  Value tasks = b.buildArray(llvm::map_to_vector(
      op.getTasks(), [&](Value each) { return b.lower(each); }));
  b.call("normRtParallel",
         {context, buildKernel(op, "", op.getWorker(), op.getArgs()),
          b.lower(worker), b.getI64(std::ssize(op.getTasks())), tasks,
          buildParameters(op.getArgs())});
}

Value FunctionConversion::countRanks(Value communicator) {
  return b.emitCall("normRtCountRanks", b.lower(communicator));
}

void FunctionConversion::convert(kernel::RanksOp op) {
  op.replaceAllUsesWith(countRanks(op.getCommunicator()));
}

/// Says where a message's layers are. An unnamed op in a function is another
/// layer for each call of that. Each rank may have the program in a file of its
/// own, so they compare what is said without `files`.
static std::string describeLayers(Location message, bool files) {
  auto spell = [&](Location loc) {
    auto place = loc->findInstanceOf<FileLineColLoc>();
    if (files || !place)
      return spellOut(loc);
    std::string text =
        llvm::formatv("{0}:{1}", place.getLine(), place.getColumn());
    auto name = loc->findInstanceOf<NameLoc>();
    return name ? name.getName().str() + " (" + text + ")" : text;
  };
  SmallVector<std::string> layers;
  for (Location layer : kernel::getLayers(message)) {
    SmallVector<std::string> calls;
    SmallVector<Location> unvisited = {layer};
    while (!unvisited.empty()) {
      Location loc = unvisited.pop_back_val();
      if (auto call = dyn_cast<CallSiteLoc>(loc)) {
        unvisited.append({call.getCaller(), call.getCallee()});
        continue;
      }
      calls.push_back(spell(loc));
      if (loc->findInstanceOf<NameLoc>())
        break;
    }
    layers.push_back(llvm::join(calls, " from "));
  }
  return makePrintable(llvm::join(layers, " and "));
}

void FunctionConversion::convert(kernel::SendOp op) {
  Value sizes = b.buildArray(llvm::map_to_vector(
      op.getSizes(), [&](Value each) { return b.lower(each); }));
  Value length = b.lower(b.createOrFold<memref::DimOp>(op.getMessage(), 0));
  Value message = b.buildArray(
      {b.buildString(describeLayers(op.getLoc(), /*files=*/true)),
       b.buildString(op.getContents()), sizes, b.lower(op.getMessage()), length,
       b.buildString(describeLayers(op.getLoc(), /*files=*/false)),
       b.getI64(kernel::getVerdictSize(op) != 0)});
  Value communicator = b.lower(op.getCommunicator());
  Value joined = op.getJoined();
  if (!joined)
    return b.call("normRtAllReduce", {context, communicator, message});

  Value address = b.buildArray(b.getI64(0));
  b.call("normRtAllGather", {context, communicator, message, address});
  Value ranks = b.lower(countRanks(op.getCommunicator()), /*widen=*/true);
  joined.replaceAllUsesWith(
      b.raise(b.loadPointer(address, 0), joined.getType(), {ranks, length}));
}

void FunctionConversion::convert(kernel::CheckOp op) {
  // The runtime would take a brace in a name for the start of a placeholder.
  std::string place = makePrintable(spellOut(op.getLoc()), /*reserved=*/"{");
  b.require(op.getHolds(), place + ": " + makePrintable(op.getMessage()),
            op.getValues());
}

void FunctionConversion::convert(WorldOp op) {
  op.replaceAllUsesWith(
      b.raise(b.loadPointer(context, kWorldWord), op.getType()));
}

namespace {
struct ConvertNormToRuntimePass
    : impl::ConvertNormToRuntimePassBase<ConvertNormToRuntimePass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto *dialect = getContext().getLoadedDialect<kernel::KernelDialect>();
    WalkResult annotated = module.walk([&](Operation *op) -> WalkResult {
      if (isa<gpu::LaunchFuncOp, kernel::ParallelOp>(op) &&
          !(dialect->getRolesAttrHelper().isAttrPresent(op) &&
            dialect->getScheduleAttrHelper().isAttrPresent(op)))
        return op->emitOpError("is not the launch of one of norm's kernels");
      if (auto memset = dyn_cast<gpu::MemsetOp>(op);
          memset &&
          !(memset.getDst().getType().getRank() == 1 &&
            memset.getDst().getType().getLayout().isIdentity() &&
            !memset.getAsyncToken() && isZeroInteger(memset.getValue())))
        return op->emitOpError("does not zero an array of norm's counters");
      if (auto memcpy = dyn_cast<gpu::MemcpyOp>(op);
          memcpy && !(memcpy.getDst().getDefiningOp<memref::AllocaOp>() &&
                      memcpy.getDst().getType().getRank() == 0 &&
                      !memcpy.getAsyncToken()))
        return op->emitOpError("does not copy one element to the host");
      return WalkResult::advance();
    });
    if (annotated.wasInterrupted())
      return signalPassFailure();

    // What is left is for upstream's tools, which cannot parse this.
    module->removeAttr(dialect->getTargetAttrHelper().getName());

    SymbolTable symbols(module);
    SetVector<func::FuncOp> workers;
    module.walk([&](kernel::ParallelOp op) {
      workers.insert(symbols.lookup<func::FuncOp>(op.getWorker()));
    });
    SmallVector<std::pair<func::FuncOp, func::FuncOp>> planned;
    for (auto query : module.getOps<func::FuncOp>())
      if (FlatSymbolRefAttr entry =
              dialect->getQueryOfAttrHelper().getAttr(query))
        planned.emplace_back(symbols.lookup<func::FuncOp>(entry.getAttr()),
                             query);

    // Rename first, so that no function hides a symbol of the runtime.
    for (auto [entry, query] : planned) {
      query.setName(("norm_query_" + entry.getName()).str());
      entry.setName(("norm_run_" + entry.getName()).str());
    }
    SymbolTable renamed(module);
    for (func::FuncOp worker : workers)
      FunctionConversion(worker, renamed).convertWorker();
    for (auto [entry, query] : planned) {
      FunctionConversion(query, renamed).convertQuery(entry);
      FunctionConversion(entry, renamed).convertEntry();
    }
  }
};
} // namespace

} // namespace mlir::norm
