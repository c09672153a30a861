//===- SimulateModule.cpp - From NVPTX modules to host ones ---------------===//

#include "Simulate.h"
#include "Target/Sim/SimulatorLowering.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/DebugInfo.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/ReplaceConstant.h"
#include "llvm/IR/Verifier.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"

using namespace llvm;
using namespace mlir::norm;
using namespace mlir::norm::sim;

Error sim::unmodelled(const Twine &what) {
  return createStringError("uses " + what +
                           ", which the simulator does not model");
}

Value *sim::callLibrary(IRBuilderBase &builder, StringRef symbol, Type *result,
                        ArrayRef<Value *> arguments) {
  Function *entry = builder.GetInsertBlock()->getParent();
  SmallVector<Value *> operands{entry->getArg(0)};
  append_range(operands, arguments);
  SmallVector<Type *> types;
  for (Value *operand : operands)
    types.push_back(operand->getType());
  FunctionCallee callee = entry->getParent()->getOrInsertFunction(
      symbol, FunctionType::get(result, types, /*isVarArg=*/false));
  return builder.CreateCall(callee, operands);
}

namespace {
/// Builds the structures of Image.h, whose fields are all pointers or 8 bytes.
class ImageBuilder {
public:
  explicit ImageBuilder(Module &module) : module(module) {}

  void addKernel(const Function &kernel, Function &entry,
                 ArrayRef<VariableUse> variables);
  void finish(StringRef name);

private:
  Constant *getInteger(int64_t value) {
    return ConstantInt::getSigned(Type::getInt64Ty(module.getContext()), value);
  }
  Constant *getNull() {
    return ConstantPointerNull::get(PointerType::get(module.getContext(), 0));
  }
  GlobalVariable *getPointerTo(Constant *value) {
    return new GlobalVariable(module, value->getType(), /*isConstant=*/true,
                              GlobalValue::PrivateLinkage, value);
  }
  Constant *getString(StringRef text) {
    return getPointerTo(
        ConstantDataArray::getString(module.getContext(), text));
  }
  Constant *getArray(ArrayRef<Constant *> elements) {
    if (elements.empty())
      return getNull();
    return getPointerTo(ConstantArray::get(
        ArrayType::get(elements[0]->getType(), elements.size()), elements));
  }
  Constant *getVariable(const VariableUse &use);

  Module &module;
  SmallVector<Constant *> kernels;
};
} // namespace

/// The product of an attribute such as "256,1,1", or zero if it is absent.
static int64_t getProduct(const Function &kernel, StringRef attribute) {
  if (!kernel.hasFnAttribute(attribute))
    return 0;
  int64_t count = 1;
  for (StringRef size :
       split(kernel.getFnAttribute(attribute).getValueAsString(), ','))
    if (int64_t value = 0; to_integer(size.trim(), value))
      count *= value;
  return count;
}

Constant *ImageBuilder::getVariable(const VariableUse &use) {
  GlobalVariable &global = *use.global;
  auto bytes = static_cast<int64_t>(
      module.getDataLayout().getTypeAllocSize(global.getValueType()));
  return ConstantStruct::getAnon(
      {getString(global.getName()), getInteger(static_cast<int64_t>(use.kind)),
       getInteger(bytes),
       getInteger(static_cast<int64_t>(use.alignment.value())),
       use.kind == VariableKind::Constant
           ? getPointerTo(global.getInitializer())
           : getNull()});
}

void ImageBuilder::addKernel(const Function &kernel, Function &entry,
                             ArrayRef<VariableUse> variables) {
  SmallVector<Constant *> table;
  for (const VariableUse &use : variables)
    table.push_back(getVariable(use));
  kernels.push_back(ConstantStruct::getAnon(
      {getString(kernel.getName()), &entry,
       getInteger(std::ssize(kernel.getFunctionType()->params())),
       getInteger(getProduct(kernel, "nvvm.maxntid")),
       getInteger(getProduct(kernel, "nvvm.reqntid")),
       getInteger(getProduct(kernel, "nvvm.cluster_dim")),
       getInteger(getProduct(kernel, "nvvm.minctasm")),
       getInteger(
           any_of(instructions(entry), std::mem_fn(&Instruction::isAtomic))),
       getArray(table), getInteger(std::ssize(table))}));
}

void ImageBuilder::finish(StringRef name) {
  Constant *magic = ConstantDataArray::getString(
      module.getContext(), kImageMagic, /*AddNull=*/false);
  GlobalVariable *image = getPointerTo(ConstantStruct::getAnon(
      {magic, getArray(kernels), getInteger(std::ssize(kernels))}));
  image->setName(name);
  image->setLinkage(GlobalValue::ExternalLinkage);
}

/// Moves the body of `kernel` into a function that the simulator can call. The
/// kernel's attributes, which are about the GPU, stay behind.
static Function *createEntry(Function &kernel) {
  IRBuilder<> builder(kernel.getContext());
  Type *pointer = builder.getPtrTy();
  Function *entry = Function::Create(
      FunctionType::get(builder.getVoidTy(), {pointer, pointer},
                        /*isVarArg=*/false),
      GlobalValue::InternalLinkage, kernel.getName() + ".entry",
      kernel.getParent());
  entry->setDoesNotThrow();

  builder.SetInsertPoint(BasicBlock::Create(kernel.getContext(), "", entry));
  for (Argument &argument : kernel.args()) {
    Value *slot = builder.CreateConstGEP1_32(pointer, entry->getArg(1),
                                             argument.getArgNo());
    argument.replaceAllUsesWith(builder.CreateAlignedLoad(
        argument.getType(), builder.CreateLoad(pointer, slot), Align(1)));
  }
  builder.CreateBr(&kernel.getEntryBlock());
  entry->splice(entry->end(), &kernel);
  EliminateUnreachableBlocks(*entry);
  return entry;
}

static Error lowerKernel(Function &kernel, ImageBuilder &image) {
  if (any_of(kernel.args(), [](Argument &arg) { return arg.hasByValAttr(); }))
    return unmodelled("a 'byval' parameter");

  Function &entry = *createEntry(kernel);
  expandMemoryIntrinsics(entry);
  Expected<SmallVector<VariableUse>> variables = placeVariables(entry);
  if (!variables)
    return variables.takeError();
  if (Error error = instrumentAccesses(entry))
    return error;
  if (Error error = lowerControl(entry))
    return error;
  lowerFloats(entry);
  image.addKernel(kernel, entry, *variables);
  return Error::success();
}

/// Erases what the entries have replaced, but for the intrinsics they call.
static void eraseOriginals(Module &module, ArrayRef<GlobalValue *> originals) {
  for (GlobalValue *value : originals) {
    auto *function = dyn_cast<Function>(value);
    if (function && function->isIntrinsic())
      continue;
    value->replaceAllUsesWith(PoisonValue::get(value->getType()));
    value->eraseFromParent();
  }
  for (Function &function : make_early_inc_range(module))
    if (function.isDeclaration() && function.use_empty())
      function.eraseFromParent();
  for (NamedMDNode &node : make_early_inc_range(module.named_metadata()))
    node.eraseFromParent();
}

Error sim::lowerForSimulator(Module &module, TargetMachine &host,
                             StringRef imageName) {
  StripDebugInfo(module);
  module.setModuleInlineAsm("");
  module.setTargetTriple(host.getTargetTriple());
  module.setDataLayout(host.createDataLayout());

  SmallVector<GlobalValue *> originals(
      make_pointer_range(module.global_values()));
  // A variable's address differs from kernel to kernel, so no constant that
  // kernels share may hold it.
  convertUsersOfConstantsToInstructions(
      SmallVector<Constant *>(make_pointer_range(module.globals())));

  ImageBuilder image(module);
  for (GlobalValue *value : originals) {
    auto *kernel = dyn_cast<Function>(value);
    if (!kernel || kernel->isDeclaration() ||
        kernel->getCallingConv() != CallingConv::PTX_Kernel)
      continue;
    if (Error error = lowerKernel(*kernel, image))
      return createStringError("kernel '" + kernel->getName() + "' " +
                               toString(std::move(error)));
  }
  eraseOriginals(module, originals);
  image.finish(imageName);

  std::string problems;
  raw_string_ostream stream(problems);
  if (verifyModule(module, &stream))
    return createStringError("lowering for the simulator gave invalid IR: " +
                             problems);
  return Error::success();
}
