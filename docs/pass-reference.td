//===- pass-reference.td - The passes of the manual --------*- tablegen -*-===//

include "Codegen/Passes.td"
include "Conversion/NormToRuntime/NormToRuntime.td"
include "norm/Conversion/NormToLinalg/NormToLinalg.td"
include "norm/Conversion/NormToShard/NormToShard.td"
include "norm/Dialect/Norm/Transforms/Passes.td"
