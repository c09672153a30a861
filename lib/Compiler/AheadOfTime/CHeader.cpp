//===- CHeader.cpp - The header of an object file -------------------------===//

#include "CInterface.h"

#include "Compiler/Toolchain.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir::norm;
using llvm::StringRef;

static constexpr const char *kOpening = R"(
 *
 * Compiled for {0}. Link with libNormRuntime and libm.
 *
 * Tensors are dense and row-major, and f16 and bf16 are given as their bits.
 * A parameter that ends in _dimN is the size of axis N. After a failure,
 * normGetLastError() has the reason. */

#ifndef NORM_COMPILED_{1}_H
#define NORM_COMPILED_{1}_H

#include "norm-c/Runtime.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif
)";

static constexpr const char *kClosing = R"(
#ifdef __cplusplus
}
#endif

#endif
)";

static StringRef getCName(ElementType type) {
  switch (type) {
  case ElementType::F8E4M3FN:
  case ElementType::F8E5M2:
    return "uint8_t";
  case ElementType::F16:
  case ElementType::BF16:
    return "uint16_t";
  case ElementType::F32:
    return "float";
  case ElementType::F64:
    return "double";
  case ElementType::I1:
    return "bool";
  case ElementType::I8:
    return "int8_t";
  case ElementType::I16:
    return "int16_t";
  case ElementType::I32:
    return "int32_t";
  case ElementType::I64:
    return "int64_t";
  }
  llvm_unreachable("unknown element type");
}

static std::string spellValue(const ValueType &type, bool isResult) {
  if (type.isCommunicator())
    return "NormCommunicator *";
  if (type.kind == ValueType::Kind::Scalar)
    return (getCName(type.element) + " ").str();
  return ((isResult ? "" : "const ") + getCName(type.element) + " *").str();
}

/// All that comes before the parameter's name.
static std::string spellType(const CFunction &function,
                             const CParameter &parameter) {
  switch (parameter.kind) {
  case CParameter::Kind::Context:
    return "const NormContext *";
  case CParameter::Kind::Value:
    return spellValue(function.getType(parameter.position),
                      function.isResult(parameter.position));
  case CParameter::Kind::Size:
    return "int64_t ";
  case CParameter::Kind::ResultSize:
    return "int64_t *";
  case CParameter::Kind::WorkspaceBytes:
    return "size_t *";
  }
  llvm_unreachable("unknown kind of parameter");
}

/// Nothing from the program appears here but as part of an identifier, so no
/// name can end the comment.
static void writeComment(llvm::raw_ostream &os, const CFunction &function) {
  switch (function.kind) {
  case CFunction::Kind::Run:
    os << "/* Runs the function, in the context's workspace.\n";
    for (const CParameter &parameter : function.parameters)
      if (parameter.kind == CParameter::Kind::Value)
        os << " *   " << parameter.name << ": "
           << function.getType(parameter.position).describe() << "\n";
    os << " */\n";
    return;
  case CFunction::Kind::WorkspaceSize:
    os << "/* The workspace that it needs, which must be aligned to 64 bytes. "
          "*/\n";
    return;
  case CFunction::Kind::ResultSizes:
    os << "/* The sizes that its results' types leave open. */\n";
    return;
  }
}

std::string mlir::norm::writeCHeader(llvm::ArrayRef<CFunction> functions,
                                     StringRef prefix, StringRef machine) {
  std::string text;
  llvm::raw_string_ostream os(text);
  os << kHeaderMark << llvm::formatv(kOpening, machine, prefix);
  for (const CFunction &function : functions) {
    os << "\n";
    writeComment(os, function);
    os << "NormStatus " << function.name << "(";
    llvm::ListSeparator comma(",");
    for (const CParameter &parameter : function.parameters)
      os << comma << "\n    " << spellType(function, parameter)
         << parameter.name;
    os << ");\n";
  }
  os << kClosing;
  return text;
}
