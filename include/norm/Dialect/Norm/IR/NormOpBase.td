//===- NormOpBase.td - What the ops share ------------------*- tablegen -*-===//

#ifndef NORM_DIALECT_NORM_IR_NORMOPBASE_TD
#define NORM_DIALECT_NORM_IR_NORMOPBASE_TD

include "mlir/IR/OpAsmInterface.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "norm/Dialect/Norm/IR/NormAttrs.td"
include "norm/Dialect/Norm/IR/NormInterfaces.td"

def Norm_CommunicatorResource : Resource<"::mlir::norm::CommunicatorResource">;

def Norm_Collective : MemoryEffects<[MemRead<Norm_CommunicatorResource>,
                                     MemWrite<Norm_CommunicatorResource>]>;

// A collective with a `communicator`, and pure without one.
def Norm_PureAloneImpl : NativeOpTrait<"PureAlone"> {
  let cppNamespace = "::mlir::norm";
}
def Norm_PureAlone : TraitList<[
  ConditionallySpeculatable, MemoryEffectsOpInterface, Norm_PureAloneImpl]>;

class Norm_Op<string mnemonic, list<Trait> traits = []>
    : Op<Norm_Dialect, mnemonic, traits>;

// An op that computes tensors from tensors. Its results print under `names`.
class Norm_TensorOp<string mnemonic, list<string> names, list<Trait> traits>
    : Norm_Op<mnemonic, traits # [
        InferTypeOpAdaptor,
        DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>,
        DeclareOpInterfaceMethods<ReifyRankedShapedTypeOpInterface,
                                  ["reifyResultShapes"]>,
        DeclareOpInterfaceMethods<SizeRequirementsOpInterface>]> {
  code definitions = "";
  let extraClassDefinition = [{
    void $cppClass::getAsmResultNames(::mlir::OpAsmSetValueNameFn setName) {
      nameResults(*this, setName, {"}] # !interleave(names, "\", \"") # [{"});
    }
  }] # definitions;
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Normalizations
//===----------------------------------------------------------------------===//

// Operands or attributes, with their required syntax and their cases of the
// optional clauses.
class Norm_Clauses<dag args, string requiredSyntax = "",
                   list<string> optionalSyntax = []> {
  dag arguments = args;
  string required = requiredSyntax;
  list<string> optional = optionalSyntax;
}

// The clauses that choose a normalization's axes. `cppName` is the class of
// Normalizations.h that interprets them.
class Norm_Axes<string cppName, dag args, string required,
                list<string> optional>
    : Norm_Clauses<args, required, optional> {
  string cppClass = cppName;
}

// The syntax `name(%value : type)`.
class Norm_TypedClause<string name> {
  string syntax = "`" # name # "` `(` $" # name # " `:` type($" # name # ") `)`";
}

def Norm_Input : Norm_Clauses<(ins Norm_Tensor:$input), "$input">;
def Norm_OutputGrad
    : Norm_Clauses<(ins Norm_Tensor:$output_grad), "$output_grad `,`">;
def Norm_GivenStatistics : Norm_Clauses<
    (ins Norm_Tensor:$mean, Norm_Tensor:$variance),
    Norm_TypedClause<"mean">.syntax # Norm_TypedClause<"variance">.syntax>;
def Norm_Affine : Norm_Clauses<
    (ins Optional<Norm_Tensor>:$scale, Optional<Norm_Tensor>:$bias), "",
    [Norm_TypedClause<"scale">.syntax, Norm_TypedClause<"bias">.syntax]>;
// Comes last among the operands, where stored IR may lack it.
def Norm_OptionalRanks : Norm_Clauses<
    (ins Optional<Norm_CommunicatorType>:$communicator), "",
    ["`over` $communicator"]>;
def Norm_Epsilon : Norm_Clauses<
    (ins DefaultValuedAttr<Norm_DoubleAttr, "1.0e-5">:$epsilon,
         DefaultValuedAttr<Norm_EpsilonModeAttr,
                           "::mlir::norm::EpsilonMode::Add">:$epsilon_mode), "",
    ["`epsilon` `(` $epsilon `)`",
     "`epsilon_mode` `(` custom<Keyword>($epsilon_mode) `)`"]>;

// An op that implements `NormalizationOpInterface`. Its arguments are the
// `operands`, the `axes` and epsilon.
class Norm_NormalizationOp<string mnemonic, Norm_Axes axes,
                           list<Norm_Clauses> operands, list<string> names,
                           list<Trait> traits>
    : Norm_TensorOp<mnemonic, names,
        traits # [DeclareOpInterfaceMethods<NormalizationOpInterface>]> {
  let arguments = !foldl((ins), operands # [axes, Norm_Epsilon], all, next,
                         !con(all, next.arguments));

  // The axes print after the inputs, and before all that has a keyword.
  defvar inputs = !filter(c, operands,
                          !or(!eq(c, Norm_Input), !eq(c, Norm_OutputGrad)));
  defvar others = !filter(c, operands,
                          !and(!ne(c, Norm_Input), !ne(c, Norm_OutputGrad)));
  defvar printed = inputs # [axes] # others # [Norm_Epsilon];
  let assemblyFormat =
      !interleave(!foreach(c, printed, c.required), " ") # " oilist(" #
      !interleave(!listflatten(!foreach(c, printed, c.optional)), " | ") #
      ") attr-dict `:` type($input)";

  code resultDefinitions = "";
  let definitions = !subst("$axes", axes.cppClass, [{
    Normalization $cppClass::getNormalization() {
      return describe(Adaptor(*this), $axes(*this).getRoles());
    }
    ::llvm::SmallVector<SizeRequirement> $cppClass::getSizeRequirements() {
      return listSizeRequirements(getNormalization());
    }
  }] # resultDefinitions);
}

// A normalization whose results all have standard `roles`, which are cases of
// `ResultRole`. It needs no C++ of its own.
class Norm_StandardOp<string mnemonic, Norm_Axes axes,
                      list<Norm_Clauses> operands, list<string> names,
                      list<string> roles, list<Trait> traits>
    : Norm_NormalizationOp<mnemonic, axes, operands, names,
                           traits # [AttrSizedOperandSegments]> {
  let resultDefinitions = !subst("$roles",
      "{" # !interleave(!foreach(r, roles, "ResultRole::" # r), ", ") # "}", [{
    ::llvm::LogicalResult $cppClass::verify() {
      return success(succeeded($axes(*this).verify(*this)) &&
                     succeeded(verifyNormalization(*this)));
    }
    ::llvm::LogicalResult $cppClass::inferReturnTypes(
        ::mlir::MLIRContext *, std::optional<::mlir::Location>, Adaptor adaptor,
        ::llvm::SmallVectorImpl<::mlir::Type> &types) {
      types = inferTypes(adaptor.getInput(), $axes(adaptor).getRoles(), $roles);
      return success();
    }
    ::llvm::LogicalResult $cppClass::reifyResultShapes(
        ::mlir::OpBuilder &b, ::mlir::ReifiedRankedShapedTypeDims &shapes) {
      shapes = reifyShapes(b, *this, $roles);
      return success();
    }
    ::llvm::LogicalResult $cppClass::canonicalize(
        $cppClass op, ::mlir::PatternRewriter &rewriter) {
      return success(
          succeeded(dropIdentity(op.getScaleMutable(), 1, rewriter)) ||
          succeeded(dropIdentity(op.getBiasMutable(), 0, rewriter)));
    }
  }]);
  let hasCanonicalizeMethod = 1;

  // A better match for `OperationName` than the generated method.
  let extraClassDeclaration = !if(
      !empty(!filter(c, operands, !eq(c, Norm_OptionalRanks))), "", [{
    static void setInherentAttr(Properties &properties, ::mlir::StringAttr name,
                                ::mlir::Attribute value) {
      setInherentAttr(properties, name.getValue(), detail::padSegments(
          value, properties.operandSegmentSizes.size()));
    }
  }]);
}

// Returns the normalized input, and the mean and variance that it took.
class Norm_ForwardOp<string mnemonic, Norm_Axes axes>
    : Norm_StandardOp<mnemonic, axes,
        [Norm_Input, Norm_Affine, Norm_OptionalRanks], ["y", "mean", "var"],
        ["Data", "Statistic", "Statistic"], [Norm_PureAlone]> {
  let results = (outs
    Norm_Tensor:$output,
    Norm_Statistic:$mean,
    Norm_Statistic:$variance
  );
}

// Returns the gradients of the input, the scale and the bias.
class Norm_GradientOp<string mnemonic, Norm_Axes axes,
    list<Norm_Clauses> operands =
        [Norm_GivenStatistics, Norm_Affine, Norm_OptionalRanks],
    Trait effects = Norm_PureAlone>
    : Norm_StandardOp<mnemonic, axes, [Norm_OutputGrad, Norm_Input] # operands,
        ["dx", "dscale", "dbias"], ["Data", "Parameter", "Parameter"],
        [effects, AllTypesMatch<["output_grad", "input"]>]> {
  let results = (outs
    Norm_Tensor:$input_grad,
    Norm_Statistic:$scale_grad,
    Norm_Statistic:$bias_grad
  );
}

#endif // NORM_DIALECT_NORM_IR_NORMOPBASE_TD
