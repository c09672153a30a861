//===- Normalizations.h - What all normalizations share ---------*- C++ -*-===//
//
// NormOpBase.td defines each normalization's methods in terms of these.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_LIB_DIALECT_NORM_IR_NORMALIZATIONS_H
#define NORM_LIB_DIALECT_NORM_IR_NORMALIZATIONS_H

#include "Shapes.h"

namespace mlir::norm::detail {

//===----------------------------------------------------------------------===//
// The ways to choose axes
//
// Each reads an op or its adaptor. They know their attributes' defaults, which
// are filled in only after the parser has inferred the types.
//===----------------------------------------------------------------------===//

/// Statistics and parameters both run along the feature axes.
struct FeatureAxes {
  template <typename OpT>
  explicit FeatureAxes(OpT op) : input(op.getInput()) {
    if (DenseI64ArrayAttr attr = op.getFeatureAxesAttr())
      axes.assign(attr.asArrayRef());
  }

  AxisRoles getRoles() const { return {axes, axes}; }
  LogicalResult verify(Operation *op) const {
    return verifyAxes(op, "feature_axes", axes, input);
  }

  Value input;
  SmallVector<int64_t> axes = {1};
};

/// There are statistics per sample and group, and parameters per channel.
struct ChannelGroups {
  template <typename OpT>
  explicit ChannelGroups(OpT op)
      : rank(getRank(op.getInput())), groups(op.getGroups()),
        axis(op.getChannelAxisAttr() ? op.getChannelAxis() : 1) {}

  AxisRoles getRoles() const { return {{0}, {axis}, groups}; }
  LogicalResult verify(Operation *op) const;

  int64_t rank, groups, axis;
};

/// Parameters run along the normalized axes, and statistics along the rest.
struct NormalizedAxes {
  template <typename OpT>
  explicit NormalizedAxes(OpT op)
      : input(op.getInput()), first(op.getFirstAxis()), axes(op.getAxes()) {}

  AxisRoles getRoles() const;
  LogicalResult verify(Operation *op) const;

  Value input;
  std::optional<int64_t> first;
  std::optional<ArrayRef<int64_t>> axes;
};

//===----------------------------------------------------------------------===//
// The ops' methods
//===----------------------------------------------------------------------===//

/// Takes an adaptor, which unlike an op cannot mistake a result for an operand.
template <typename Adaptor>
Normalization describe(Adaptor op, AxisRoles axes) {
  Normalization n;
  n.input = op.getInput();
  n.epsilon = op.getEpsilon();
  n.epsilonMode = op.getEpsilonMode();
  n.axes = std::move(axes);
  if constexpr (requires { op.getOutputGrad(); })
    n.outputGrad = op.getOutputGrad();
  if constexpr (requires { op.getMean(); }) {
    n.mean = op.getMean();
    n.variance = op.getVariance();
  }
  if constexpr (requires { op.getMeanSquare(); })
    n.variance = op.getMeanSquare();
  if constexpr (requires { op.getCount(); })
    n.count = op.getCount();
  if constexpr (requires { op.getScale(); }) {
    n.scale = op.getScale();
    n.bias = op.getBias();
  }
  if constexpr (requires { op.getMask(); })
    n.mask = op.getMask();
  if constexpr (requires { op.getCommunicator(); })
    n.communicator = op.getCommunicator();
  return n;
}

/// Checks all but the axes, which must be valid.
LogicalResult verifyNormalization(NormalizationOpInterface op);

SmallVector<SizeRequirement> listSizeRequirements(const Normalization &n);

/// What a result has one element for. All but data have the statistics' type.
enum class ResultRole { Data, Statistic, Parameter, Count };

SmallVector<Type> inferTypes(Value input, const AxisRoles &axes,
                             ArrayRef<ResultRole> results);

ReifiedRankedShapedTypeDims reifyShapes(OpBuilder &b,
                                        NormalizationOpInterface op,
                                        ArrayRef<ResultRole> results);

} // namespace mlir::norm::detail

#endif // NORM_LIB_DIALECT_NORM_IR_NORMALIZATIONS_H
