//===- NormInterfaces.td - The norm dialect's interfaces ---*- tablegen -*-===//

#ifndef NORM_DIALECT_NORM_IR_NORMINTERFACES_TD
#define NORM_DIALECT_NORM_IR_NORMINTERFACES_TD

include "mlir/IR/OpBase.td"

def SizeRequirementsOpInterface : OpInterface<"SizeRequirementsOpInterface"> {
  let cppNamespace = "::mlir::norm";
  let description = [{
    An op that constrains its operands' sizes. It states each requirement once.
    The verifier checks what the types decide, and `buildSizeChecks` covers the
    rest at run time, in the same words.
  }];
  let methods = [
    InterfaceMethod<[{
        Lists the requirements. The op's own verifier has accepted its ranks
        and attributes.
      }],
      "::llvm::SmallVector<::mlir::norm::SizeRequirement>",
      "getSizeRequirements">
  ];
  let extraClassDeclaration = [{
    /// Builds a check of each requirement that the types do not prove.
    ::llvm::SmallVector<SizeCheck> buildSizeChecks(::mlir::OpBuilder &b);
  }];
  let verify = "return ::mlir::norm::detail::verifySizeRequirements($_op);";
  // Region verifiers run after the op's own.
  let verifyWithRegions = 1;
}

def NormalizationOpInterface : OpInterface<"NormalizationOpInterface"> {
  let cppNamespace = "::mlir::norm";
  let description = [{
    A normalization or a derivative of one. All share one formula, and differ
    in which of its operands they have and which axes those run along.
  }];
  let methods = [
    InterfaceMethod<"Gathers the op's operands and attributes.",
      "::mlir::norm::Normalization", "getNormalization">
  ];
}

#endif // NORM_DIALECT_NORM_IR_NORMINTERFACES_TD
