//===- Signature.cpp - What a compiled function takes and returns ---------===//

#include "norm/Compiler/Signature.h"

#include "Support/HostTensor.h"
#include "Support/Locations.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "norm/Dialect/Norm/IR/Norm.h"

using namespace mlir;
using namespace mlir::norm;

bool ValueType::admits(ArrayRef<int64_t> sizes) const {
  return llvm::all_of_zip(shape, sizes, [](int64_t expected, int64_t size) {
    return expected < 0 || expected == size;
  });
}

std::string ValueType::describe() const {
  if (isCommunicator())
    return "!norm.communicator";
  std::string text = describeTensor(shape, getName(element));
  return kind == Kind::Tensor ? "tensor<" + text + ">" : text;
}

static std::optional<ElementType> convertElement(Type type) {
  Builder b(type.getContext());
  const std::pair<Type, ElementType> known[] = {
      {b.getF16Type(), ElementType::F16},
      {b.getBF16Type(), ElementType::BF16},
      {b.getF32Type(), ElementType::F32},
      {b.getF64Type(), ElementType::F64},
      {b.getI1Type(), ElementType::I1},
      {b.getI8Type(), ElementType::I8},
      {b.getI16Type(), ElementType::I16},
      {b.getI32Type(), ElementType::I32},
      {b.getI64Type(), ElementType::I64},
      {b.getIndexType(), ElementType::I64},
      {b.getType<Float8E4M3FNType>(), ElementType::F8E4M3FN},
      {b.getType<Float8E5M2Type>(), ElementType::F8E5M2}};
  for (auto [candidate, element] : known)
    if (candidate == type)
      return element;
  return std::nullopt;
}

static std::optional<ValueType> convert(Type type) {
  ValueType result;
  if (isa<CommunicatorType>(type)) {
    result.kind = ValueType::Kind::Communicator;
    return result;
  }
  if (auto tensor = dyn_cast<RankedTensorType>(type);
      tensor && !tensor.getEncoding()) {
    result.shape.assign(tensor.getShape());
    type = tensor.getElementType();
    if (type.isIndex())
      return std::nullopt;
  } else {
    result.kind = ValueType::Kind::Scalar;
  }
  std::optional<ElementType> element = convertElement(type);
  if (!element)
    return std::nullopt;
  result.element = *element;
  return result;
}

llvm::Expected<Signature> Signature::get(func::FuncOp function) {
  Signature signature;
  signature.name = function.getName();
  if (function.getName().contains('\0'))
    return llvm::createStringError(locateMessage(
        function.getLoc(), "the function's name holds a null character, which "
                           "a symbol cannot; rename it"));
  auto refuse = [&](StringRef what, size_t position, Type type,
                    StringRef others) {
    return llvm::createStringError(locateMessage(
        function.getLoc(),
        llvm::formatv(
            "{0} {1} of @{2} has type {3}; use a ranked tensor of "
            "f8E4M3FN, f8E5M2, f16, bf16, f32, f64, i1, i8, i16, i32 or i64{4}",
            what, position, signature.name, type, others)));
  };

  for (Type type : function.getArgumentTypes()) {
    std::optional<ValueType> converted = convert(type);
    if (!converted)
      return refuse("argument", signature.arguments.size(), type,
                    ", one such scalar, an index, or a communicator");
    signature.arguments.push_back(*converted);
  }
  for (Type type : function.getResultTypes()) {
    std::optional<ValueType> converted = convert(type);
    if (!converted || converted->kind != ValueType::Kind::Tensor)
      return refuse("result", signature.results.size(), type, "");
    signature.results.push_back(*converted);
  }
  return signature;
}
