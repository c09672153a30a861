//===- CWrappers.cpp - From typed parameters to an array of NormValue -----===//

#include "CInterface.h"

#include "Support/MakeError.h"
#include "norm-c/Runtime.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/Module.h"

using namespace mlir::norm;
using llvm::Type;
using llvm::Value;

/// Starts the name of each hidden symbol, which no C name can then equal.
static constexpr const char *kHidden = "norm.";

namespace {
class WrapperBuilder : llvm::IRBuilder<> {
public:
  WrapperBuilder(llvm::Module &module, const CFunction &function)
      : IRBuilder(module.getContext()), module(module), function(function) {}

  void build();

private:
  Type *convertType(const CParameter &parameter);
  Value *getWord(Value *base, size_t index) {
    return CreateConstGEP1_64(getInt64Ty(), base, index);
  }
  Value *allocateWords(size_t count) {
    return CreateAlloca(getInt64Ty(), getInt64(std::max<size_t>(count, 1)));
  }
  Value *call(llvm::StringRef kind, llvm::ArrayRef<Value *> arguments) {
    return CreateCall(
        module.getFunction((kHidden + kind + function.signature->name).str()),
        arguments);
  }
  void returnIf(Value *condition, llvm::function_ref<Value *()> buildStatus);
  void failIf(Value *condition, const llvm::Twine &message);
  void refuseNullTensors();
  void pack();
  void query();
  void run();

  llvm::Module &module;
  const CFunction &function;
  llvm::Function *wrapper = nullptr;
  Value *values = nullptr, *workspaceBytes = nullptr;
  llvm::SmallVector<Value *> shapes;
};
} // namespace

Type *WrapperBuilder::convertType(const CParameter &parameter) {
  if (parameter.kind == CParameter::Kind::Size)
    return getInt64Ty();
  if (parameter.kind != CParameter::Kind::Value)
    return getPtrTy();
  const ValueType &type = function.getType(parameter.position);
  if (type.kind != ValueType::Kind::Scalar)
    return getPtrTy();
  if (type.element == ElementType::F32)
    return getFloatTy();
  if (type.element == ElementType::F64)
    return getDoubleTy();
  return getIntNTy(getByteSize(type.element) * 8);
}

void WrapperBuilder::returnIf(Value *condition,
                              llvm::function_ref<Value *()> buildStatus) {
  auto *exit = llvm::BasicBlock::Create(getContext(), "", wrapper);
  auto *rest = llvm::BasicBlock::Create(getContext(), "", wrapper);
  CreateCondBr(condition, exit, rest);
  SetInsertPoint(exit);
  CreateRet(buildStatus());
  SetInsertPoint(rest);
}

void WrapperBuilder::failIf(Value *condition, const llvm::Twine &message) {
  returnIf(condition, [&] {
    Value *text =
        CreateGlobalString(message.str(), llvm::Twine(kHidden) + "string");
    return CreateCall(module.getOrInsertFunction("normRtFail", getInt32Ty(),
                                                 getPtrTy(), getPtrTy(),
                                                 getInt64Ty()),
                      {text, values, getInt64(0)});
  });
}

/// An empty tensor may be null, as `malloc(0)` may.
void WrapperBuilder::refuseNullTensors() {
  for (auto [parameter, argument] :
       llvm::zip(function.parameters, wrapper->args())) {
    if (parameter.kind != CParameter::Kind::Value)
      continue;
    const ValueType &type = function.getType(parameter.position);
    if (type.kind != ValueType::Kind::Tensor)
      continue;
    Value *isMissing = CreateIsNull(&argument);
    for (size_t axis = 0; axis < type.shape.size(); ++axis) {
      Value *size =
          CreateLoad(getInt64Ty(), getWord(shapes[parameter.position], axis));
      isMissing = CreateAnd(isMissing, CreateIsNotNull(size));
    }
    failIf(isMissing,
           parameter.name + " is null; every argument and result needs memory");
  }
}

/// Fills in all but the results' dynamic sizes.
void WrapperBuilder::pack() {
  static_assert(offsetof(NormValue, shape) == 8 && sizeof(NormValue) == 16);
  const Signature &signature = *function.signature;
  size_t count = signature.arguments.size() + signature.results.size();
  values = allocateWords(2 * count);
  workspaceBytes = allocateWords(1);
  for (size_t position = 0; position < count; ++position) {
    const Shape &sizes = function.getType(position).shape;
    Value *shape = shapes.emplace_back(allocateWords(sizes.size()));
    CreateStore(getInt64(0), getWord(values, 2 * position));
    CreateStore(shape, getWord(values, 2 * position + 1));
    for (auto [axis, size] : llvm::enumerate(sizes))
      if (size >= 0)
        CreateStore(getInt64(size), getWord(shape, axis));
  }

  for (auto [parameter, argument] :
       llvm::zip(function.parameters, wrapper->args())) {
    if (parameter.kind == CParameter::Kind::Size)
      CreateStore(&argument,
                  getWord(shapes[parameter.position], parameter.axis));
    if (parameter.kind != CParameter::Kind::Value)
      continue;
    Value *data = &argument;
    if (!argument.getType()->isPointerTy()) {
      data = allocateWords(1);
      CreateStore(&argument, data);
    }
    CreateStore(data, getWord(values, 2 * parameter.position));
  }
}

void WrapperBuilder::query() {
  Value *status = call("norm_query_", {values, workspaceBytes});
  returnIf(CreateICmpNE(status, getInt32(NORM_SUCCESS)),
           [&] { return status; });
  for (auto [parameter, argument] :
       llvm::zip(function.parameters, wrapper->args())) {
    Value *answer = nullptr;
    if (parameter.kind == CParameter::Kind::WorkspaceBytes)
      answer = workspaceBytes;
    else if (parameter.kind == CParameter::Kind::ResultSize)
      answer = getWord(shapes[parameter.position], parameter.axis);
    if (!answer)
      continue;
    failIf(CreateIsNull(&argument),
           parameter.name + " is null; pass a place for the answer");
    CreateStore(CreateLoad(getInt64Ty(), answer), &argument);
  }
}

void WrapperBuilder::run() {
  Value *context = wrapper->getArg(0);
  failIf(CreateIsNull(context),
         "the context is null; pass a NormContext with the workspace");
  // Only the query knows the results' dynamic sizes.
  if (llvm::any_of(function.signature->results, [](const ValueType &type) {
        return llvm::any_of(type.shape, [](int64_t size) { return size < 0; });
      }))
    query();
  refuseNullTensors();
  CreateRet(call("norm_run_", {context, values}));
}

void WrapperBuilder::build() {
  llvm::SmallVector<Type *> types;
  for (const CParameter &parameter : function.parameters)
    types.push_back(convertType(parameter));
  wrapper = llvm::Function::Create(
      llvm::FunctionType::get(getInt32Ty(), types, /*isVarArg=*/false),
      llvm::Function::ExternalLinkage, function.name, module);
  // Scheduling their stores would take time in the square of their number.
  if (constexpr size_t kMaxArguments = 64;
      function.signature->arguments.size() > kMaxArguments) {
    wrapper->addFnAttr(llvm::Attribute::OptimizeNone);
    wrapper->addFnAttr(llvm::Attribute::NoInline);
  }
  SetInsertPoint(llvm::BasicBlock::Create(getContext(), "", wrapper));
  pack();
  if (function.kind == CFunction::Kind::Run)
    return run();
  query();
  CreateRet(getInt32(NORM_SUCCESS));
}

llvm::Error mlir::norm::exportCInterface(llvm::Module &host,
                                         llvm::ArrayRef<CFunction> functions) {
  for (llvm::GlobalValue &symbol : host.global_values()) {
    if (symbol.isDeclaration() || symbol.hasAppendingLinkage())
      continue;
    if (!symbol.hasLocalLinkage())
      symbol.setLinkage(llvm::GlobalValue::InternalLinkage);
    if (!symbol.getName().starts_with(kHidden))
      symbol.setName(kHidden + symbol.getName().str());
  }
  for (const CFunction &function : functions) {
    if (host.getNamedValue(function.name))
      return makeError("cannot export {0}, which the code calls; choose "
                       "another prefix",
                       function.name);
    WrapperBuilder(host, function).build();
  }
  return llvm::Error::success();
}
