//===- Functions.h - Elementary functions without a library -----*- C++ -*-===//
//
// Each takes f32 or f64, has no branch, and follows C at zeros, infinities and
// NaN. docs/scalar-ops.md gives their bounds. Upstream's approximations are for
// f32 alone, and several lose all digits near zero or among the subnormals.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_CODEGEN_LEGALIZE_FUNCTIONS_H
#define NORM_CODEGEN_LEGALIZE_FUNCTIONS_H

#include "Codegen/Legalize/Number.h"

namespace mlir::norm::codegen {

Number buildExp(const Number &x);
/// The same bits as `1 + buildExp(x)`, without the steps for tiny values.
Number buildOnePlusExp(const Number &x);
/// 1 + exp(factor x) in f32, with the error that `afn` allows an exponential.
/// Above 2^127 it may be infinite, which `afn` allows a divisor.
Number estimateOnePlusExp(const Number &x, Real factor);
Number buildExp2(const Number &x);
Number buildExpM1(const Number &x);
Number buildTanh(const Number &x);

Number buildLog(const Number &x);
Number buildLog2(const Number &x);
Number buildLog10(const Number &x);
Number buildLog1p(const Number &x);

Number buildErf(const Number &x);
/// In f32, with the error that `afn` allows.
Number estimateErf(const Number &x,
                   function_ref<Number(const Number &, const Number &)> divide);
Number buildErfc(const Number &x);

Number buildPow(const Number &x, const Number &y);

/// For f32 on a GPU, which has an instruction for `math.exp2`.
Number buildExpFromExp2(const Number &x);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_LEGALIZE_FUNCTIONS_H
