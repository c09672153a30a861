"builtin.module"() ({
  "func.func"() <{function_type = (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<2x6xf32>, tensor<2x6xf32>, tensor<4xf32>, tensor<4xf32>) -> (), sym_name = "axes"}> ({
  ^bb0(%arg9: tensor<2x4x6xf16>, %arg10: tensor<2x4x6xf16>, %arg11: tensor<2x6xf32>, %arg12: tensor<2x6xf32>, %arg13: tensor<4xf32>, %arg14: tensor<4xf32>):
    %6:3 = "norm.layer_norm"(%arg9, %arg13) <{axes = array<i64: 1>, epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, operandSegmentSizes = array<i32: 1, 1, 0, 0>}> : (tensor<2x4x6xf16>, tensor<4xf32>) -> (tensor<2x4x6xf16>, tensor<2x6xf32>, tensor<2x6xf32>)
    %7:2 = "norm.rms_norm"(%arg9, %arg14) <{axes = array<i64: 1>, epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, operandSegmentSizes = array<i32: 1, 0, 1, 0>}> : (tensor<2x4x6xf16>, tensor<4xf32>) -> (tensor<2x4x6xf16>, tensor<2x6xf32>)
    %8:3 = "norm.layer_norm_grad"(%arg10, %arg9, %arg11, %arg12) <{axes = array<i64: 1>, epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0, 0>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<2x6xf32>, tensor<2x6xf32>) -> (tensor<2x4x6xf16>, tensor<4xf32>, tensor<4xf32>)
    %9:3 = "norm.rms_norm_grad"(%arg10, %arg9, %arg12, %arg13) <{axes = array<i64: 1>, epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<2x6xf32>, tensor<4xf32>) -> (tensor<2x4x6xf16>, tensor<4xf32>, tensor<4xf32>)
    %10:3 = "norm.moments"(%arg9) <{axes = array<i64: 1>}> {norm.batch_invariant} : (tensor<2x4x6xf16>) -> (tensor<i64>, tensor<2x6xf32>, tensor<2x6xf32>)
    "func.return"() : () -> ()
  }) : () -> ()
  "func.func"() <{function_type = (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<2x6xf32>, tensor<2x6xf32>, tensor<2x2xf32>, tensor<2x2xf32>, tensor<4xf32>, tensor<4xf32>, !norm.communicator) -> (), sym_name = "ranks"}> ({
  ^bb0(%arg0: tensor<2x4x6xf16>, %arg1: tensor<2x4x6xf16>, %arg2: tensor<2x6xf32>, %arg3: tensor<2x6xf32>, %arg4: tensor<2x2xf32>, %arg5: tensor<2x2xf32>, %arg6: tensor<4xf32>, %arg7: tensor<4xf32>, %arg8: !norm.communicator):
    %0:3 = "norm.group_norm"(%arg0, %arg7, %arg8) <{channel_axis = 1 : i64, epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, groups = 2 : i64, operandSegmentSizes = array<i32: 1, 0, 1, 1>}> : (tensor<2x4x6xf16>, tensor<4xf32>, !norm.communicator) -> (tensor<2x4x6xf16>, tensor<2x2xf32>, tensor<2x2xf32>)
    %1:3 = "norm.layer_norm"(%arg0, %arg8) <{epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, operandSegmentSizes = array<i32: 1, 0, 0, 1>}> : (tensor<2x4x6xf16>, !norm.communicator) -> (tensor<2x4x6xf16>, tensor<2x4xf32>, tensor<2x4xf32>)
    %2:2 = "norm.rms_norm"(%arg0, %arg6, %arg7, %arg8) <{axes = array<i64: 1>, epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, operandSegmentSizes = array<i32: 1, 1, 1, 1>}> : (tensor<2x4x6xf16>, tensor<4xf32>, tensor<4xf32>, !norm.communicator) -> (tensor<2x4x6xf16>, tensor<2x6xf32>)
    %3:3 = "norm.group_norm_grad"(%arg1, %arg0, %arg4, %arg5, %arg8) <{channel_axis = 1 : i64, epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, groups = 2 : i64, operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0, 1>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<2x2xf32>, tensor<2x2xf32>, !norm.communicator) -> (tensor<2x4x6xf16>, tensor<4xf32>, tensor<4xf32>)
    %4:3 = "norm.layer_norm_grad"(%arg1, %arg0, %arg2, %arg3, %arg6, %arg8) <{axes = array<i64: 1>, epsilon = 5.000000e-01 : f64, epsilon_mode = #norm.epsilon_mode<add>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0, 1>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<2x6xf32>, tensor<2x6xf32>, tensor<4xf32>, !norm.communicator) -> (tensor<2x4x6xf16>, tensor<4xf32>, tensor<4xf32>)
    %5:3 = "norm.rms_norm_grad"(%arg1, %arg0, %arg3, %arg8) <{axes = array<i64: 1>, epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 1>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<2x6xf32>, !norm.communicator) -> (tensor<2x4x6xf16>, tensor<4xf32>, tensor<4xf32>)
    "func.return"() : () -> ()
  }) : () -> ()
}) : () -> ()

