//===- CInterface.cpp - The C functions of an object file -----------------===//

#include "CInterface.h"

#include "Compiler/Toolchain.h"
#include "Support/MakeError.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::norm;

std::string norm::toIdentifierCharacters(StringRef text) {
  std::string result = text.str();
  std::ranges::replace_if(
      result, [](char c) { return !llvm::isAlnum(c); }, '_');
  return result;
}

/// `in_` and `out_` keep a user's names apart from C's keywords and macros.
static std::string nameValue(func::FuncOp source, size_t position) {
  if (position >= source.getNumArguments())
    return "out_" + std::to_string(position - source.getNumArguments());
  if (auto name = dyn_cast<NameLoc>(source.getArgument(position).getLoc()))
    return "in_" + toIdentifierCharacters(name.getName());
  return "in_" + std::to_string(position);
}

static void addParameters(CFunction &function, func::FuncOp source) {
  using Kind = CParameter::Kind;
  llvm::StringSet<> taken;
  auto add = [&](Kind kind, std::string name, size_t position = 0,
                 size_t axis = 0) {
    while (!taken.insert(name).second)
      name += '_';
    function.parameters.push_back({kind, name, position, axis});
  };

  bool runs = function.kind == CFunction::Kind::Run;
  if (runs)
    add(Kind::Context, "context");
  for (size_t position :
       llvm::seq(source.getNumArguments() + source.getNumResults())) {
    const ValueType &type = function.getType(position);
    std::string name = nameValue(source, position);
    // A size may follow from a scalar.
    if (runs || type.kind == ValueType::Kind::Scalar)
      add(Kind::Value, name, position);
    bool isResult = function.isResult(position);
    if (isResult && function.kind != CFunction::Kind::ResultSizes)
      continue;
    for (auto [axis, size] : llvm::enumerate(type.shape))
      if (size < 0)
        add(isResult ? Kind::ResultSize : Kind::Size,
            name + "_dim" + std::to_string(axis), position, axis);
  }
  if (function.kind == CFunction::Kind::WorkspaceSize)
    add(Kind::WorkspaceBytes, "bytes");
}

llvm::Expected<std::vector<CFunction>>
norm::describeCInterface(ModuleOp module, ArrayRef<Signature> signatures,
                         StringRef prefix) {
  using Kind = CFunction::Kind;
  std::vector<CFunction> functions;
  for (const Signature &signature : signatures) {
    auto source = module.lookupSymbol<func::FuncOp>(signature.name);
    std::string name =
        (prefix + "_" + toIdentifierCharacters(signature.name)).str();
    auto add = [&](Kind kind, const char *suffix) {
      functions.push_back({kind, name + suffix, &signature, {}});
      addParameters(functions.back(), source);
    };
    add(Kind::Run, "");
    add(Kind::WorkspaceSize, "_workspace_size");
    if (llvm::any_of(source.getResultTypes(), [](Type type) {
          return !cast<ShapedType>(type).hasStaticShape();
        }))
      add(Kind::ResultSizes, "_result_sizes");
  }

  auto spell = [&](const CFunction &function) {
    return FlatSymbolRefAttr::get(module.getContext(),
                                  function.signature->name);
  };
  llvm::StringMap<const CFunction *> owners;
  for (const CFunction &function : functions)
    if (auto [owner, isNew] = owners.try_emplace(function.name, &function);
        !isNew)
      return makeError("{0} and {1} would both export {2}; rename one",
                       spell(*owner->second), spell(function), function.name);
  return functions;
}
