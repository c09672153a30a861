"builtin.module"() ({
  "func.func"() <{function_type = (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<i64>, tensor<f32>) -> (), sym_name = "batch"}> ({
  ^bb0(%arg26: tensor<2x4x6xf16>, %arg27: tensor<2x4x6xf16>, %arg28: tensor<4xf32>, %arg29: tensor<4xf32>, %arg30: tensor<4xf32>, %arg31: tensor<4xf32>, %arg32: tensor<i64>, %arg33: tensor<f32>):
    %27 = "norm.world"() : () -> !norm.communicator
    %28:4 = "norm.batch_norm"(%arg26) <{epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, feature_axes = array<i64: 1>, operandSegmentSizes = array<i32: 1, 0, 0, 0>}> : (tensor<2x4x6xf16>) -> (tensor<2x4x6xf16>, tensor<4xf32>, tensor<4xf32>, tensor<i64>)
    %29:4 = "norm.sync_batch_norm"(%arg26, %27) <{epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, feature_axes = array<i64: 1>, operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>}> : (tensor<2x4x6xf16>, !norm.communicator) -> (tensor<2x4x6xf16>, tensor<4xf32>, tensor<4xf32>, tensor<i64>)
    %30 = "norm.batch_norm_inference"(%arg26, %arg28, %arg29) <{epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, feature_axes = array<i64: 1>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>}> : (tensor<2x4x6xf16>, tensor<4xf32>, tensor<4xf32>) -> tensor<2x4x6xf16>
    %31:3 = "norm.batch_norm_grad"(%arg27, %arg26, %arg28, %arg29) <{epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, feature_axes = array<i64: 1>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0, 0>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<4xf32>, tensor<4xf32>) -> (tensor<2x4x6xf16>, tensor<4xf32>, tensor<4xf32>)
    %32:3 = "norm.sync_batch_norm_grad"(%arg27, %arg26, %27, %arg28, %arg29, %arg32) <{epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, feature_axes = array<i64: 1>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1, 0, 0, 0>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, !norm.communicator, tensor<4xf32>, tensor<4xf32>, tensor<i64>) -> (tensor<2x4x6xf16>, tensor<4xf32>, tensor<4xf32>)
    %33:3 = "norm.batch_norm_inference_grad"(%arg27, %arg26, %arg28, %arg29) <{epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, feature_axes = array<i64: 1>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<4xf32>, tensor<4xf32>) -> (tensor<2x4x6xf16>, tensor<4xf32>, tensor<4xf32>)
    %34 = "norm.batch_norm_fisher"(%arg27, %arg26) <{epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, feature_axes = array<i64: 1>, wrt = #norm.parameters<scale, bias>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>) -> tensor<8x8xf32>
    %35:2 = "norm.update_running"(%arg30, %arg31, %arg28, %arg29, %arg32, %arg33) : (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<i64>, tensor<f32>) -> (tensor<4xf32>, tensor<4xf32>)
    "func.return"() : () -> ()
  }) : () -> ()
  "func.func"() <{function_type = (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<i64>, tensor<f32>, tensor<2x4xi1>, !norm.communicator) -> (), sym_name = "batch_clauses"}> ({
  ^bb0(%arg16: tensor<2x4x6xf16>, %arg17: tensor<2x4x6xf16>, %arg18: tensor<6xf32>, %arg19: tensor<6xf32>, %arg20: tensor<6xf32>, %arg21: tensor<6xf32>, %arg22: tensor<i64>, %arg23: tensor<f32>, %arg24: tensor<2x4xi1>, %arg25: !norm.communicator):
    %18:4 = "norm.batch_norm"(%arg16, %arg20, %arg21, %arg24) <{epsilon = 5.000000e-01 : f64, epsilon_mode = #norm.epsilon_mode<max>, feature_axes = array<i64: 2>, operandSegmentSizes = array<i32: 1, 1, 1, 1>}> : (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>, tensor<2x4xi1>) -> (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>, tensor<i64>)
    %19:4 = "norm.sync_batch_norm"(%arg16, %arg25, %arg20, %arg21, %arg24) <{epsilon = 5.000000e-01 : f64, epsilon_mode = #norm.epsilon_mode<max>, feature_axes = array<i64: 2>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1>}> : (tensor<2x4x6xf16>, !norm.communicator, tensor<6xf32>, tensor<6xf32>, tensor<2x4xi1>) -> (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>, tensor<i64>)
    %20 = "norm.batch_norm_inference"(%arg16, %arg18, %arg19, %arg20, %arg21) <{epsilon = 5.000000e-01 : f64, epsilon_mode = #norm.epsilon_mode<max>, feature_axes = array<i64: 2>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1>}> : (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>) -> tensor<2x4x6xf16>
    %21:3 = "norm.batch_norm_grad"(%arg17, %arg16, %arg18, %arg19, %arg20, %arg21, %arg24) <{epsilon = 5.000000e-01 : f64, epsilon_mode = #norm.epsilon_mode<max>, feature_axes = array<i64: 2>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1, 1>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<2x4xi1>) -> (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>)
    %22:3 = "norm.sync_batch_norm_grad"(%arg17, %arg16, %arg25, %arg18, %arg19, %arg22, %arg20, %arg21, %arg24) <{epsilon = 5.000000e-01 : f64, epsilon_mode = #norm.epsilon_mode<max>, feature_axes = array<i64: 2>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1, 1, 1, 1>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, !norm.communicator, tensor<6xf32>, tensor<6xf32>, tensor<i64>, tensor<6xf32>, tensor<6xf32>, tensor<2x4xi1>) -> (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>)
    %23:3 = "norm.batch_norm_inference_grad"(%arg17, %arg16, %arg18, %arg19, %arg20, %arg21) <{epsilon = 5.000000e-01 : f64, epsilon_mode = #norm.epsilon_mode<max>, feature_axes = array<i64: 2>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>) -> (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>)
    %24 = "norm.batch_norm_fisher"(%arg17, %arg16, %arg23) <{diagonal, epsilon = 5.000000e-01 : f64, epsilon_mode = #norm.epsilon_mode<max>, feature_axes = array<i64: 2>, wrt = #norm.parameters<scale>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<f32>) -> tensor<6xf32>
    %25 = "norm.batch_norm_fisher"(%arg17, %arg16) <{epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, feature_axes = array<i64: 1>, wrt = #norm.parameters<bias>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>) -> tensor<4x4xf32>
    %26:2 = "norm.update_running"(%arg20, %arg21, %arg18, %arg19, %arg22, %arg23) <{unbiased}> : (tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<i64>, tensor<f32>) -> (tensor<6xf32>, tensor<6xf32>)
    "func.return"() : () -> ()
  }) : () -> ()
  "func.func"() <{function_type = (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<2x2xf32>, tensor<2x2xf32>, tensor<6xf32>, tensor<6xf32>) -> (), sym_name = "group"}> ({
  ^bb0(%arg10: tensor<2x4x6xf16>, %arg11: tensor<2x4x6xf16>, %arg12: tensor<2x2xf32>, %arg13: tensor<2x2xf32>, %arg14: tensor<6xf32>, %arg15: tensor<6xf32>):
    %14:3 = "norm.group_norm"(%arg10) <{channel_axis = 1 : i64, epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, groups = 2 : i64, operandSegmentSizes = array<i32: 1, 0, 0>}> : (tensor<2x4x6xf16>) -> (tensor<2x4x6xf16>, tensor<2x2xf32>, tensor<2x2xf32>)
    %15:3 = "norm.group_norm_grad"(%arg11, %arg10, %arg12, %arg13) <{channel_axis = 1 : i64, epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, groups = 2 : i64, operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<2x2xf32>, tensor<2x2xf32>) -> (tensor<2x4x6xf16>, tensor<4xf32>, tensor<4xf32>)
    %16:3 = "norm.group_norm"(%arg10, %arg14, %arg15) <{channel_axis = 2 : i64, epsilon = 5.000000e-01 : f64, epsilon_mode = #norm.epsilon_mode<max>, groups = 3 : i64, operandSegmentSizes = array<i32: 1, 1, 1>}> : (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>) -> (tensor<2x4x6xf16>, tensor<2x3xf32>, tensor<2x3xf32>)
    %17:3 = "norm.group_norm_grad"(%arg11, %arg10, %arg12, %arg13, %arg14, %arg15) <{channel_axis = 2 : i64, epsilon = 5.000000e-01 : f64, epsilon_mode = #norm.epsilon_mode<max>, groups = 2 : i64, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<2x2xf32>, tensor<2x2xf32>, tensor<6xf32>, tensor<6xf32>) -> (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>)
    "func.return"() : () -> ()
  }) : () -> ()
  "func.func"() <{function_type = (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<2x4xf32>, tensor<2x4xf32>, tensor<6xf32>, tensor<6xf32>) -> (), sym_name = "trailing"}> ({
  ^bb0(%arg4: tensor<2x4x6xf16>, %arg5: tensor<2x4x6xf16>, %arg6: tensor<2x4xf32>, %arg7: tensor<2x4xf32>, %arg8: tensor<6xf32>, %arg9: tensor<6xf32>):
    %6:3 = "norm.layer_norm"(%arg4) <{epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, operandSegmentSizes = array<i32: 1, 0, 0>}> : (tensor<2x4x6xf16>) -> (tensor<2x4x6xf16>, tensor<2x4xf32>, tensor<2x4xf32>)
    %7:2 = "norm.rms_norm"(%arg4) <{epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, operandSegmentSizes = array<i32: 1, 0, 0>}> : (tensor<2x4x6xf16>) -> (tensor<2x4x6xf16>, tensor<2x4xf32>)
    %8:3 = "norm.layer_norm_grad"(%arg5, %arg4, %arg6, %arg7) <{epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<2x4xf32>, tensor<2x4xf32>) -> (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>)
    %9:3 = "norm.rms_norm_grad"(%arg5, %arg4, %arg7) <{epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<2x4xf32>) -> (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>)
    %10:3 = "norm.layer_norm"(%arg4, %arg8, %arg9) <{epsilon = 5.000000e-01 : f64, epsilon_mode = #norm.epsilon_mode<max>, first_axis = 2 : i64, operandSegmentSizes = array<i32: 1, 1, 1>}> : (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>) -> (tensor<2x4x6xf16>, tensor<2x4xf32>, tensor<2x4xf32>)
    %11:2 = "norm.rms_norm"(%arg4, %arg8, %arg9) <{epsilon = 5.000000e-01 : f64, epsilon_mode = #norm.epsilon_mode<max>, first_axis = 2 : i64, operandSegmentSizes = array<i32: 1, 1, 1>}> : (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>) -> (tensor<2x4x6xf16>, tensor<2x4xf32>)
    %12:3 = "norm.layer_norm_grad"(%arg5, %arg4, %arg6, %arg7, %arg8, %arg9) <{epsilon = 5.000000e-01 : f64, epsilon_mode = #norm.epsilon_mode<max>, first_axis = 2 : i64, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<2x4xf32>, tensor<2x4xf32>, tensor<6xf32>, tensor<6xf32>) -> (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>)
    %13:3 = "norm.rms_norm_grad"(%arg5, %arg4, %arg7, %arg8, %arg9) <{epsilon = 5.000000e-01 : f64, epsilon_mode = #norm.epsilon_mode<max>, first_axis = 2 : i64, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<2x4xf32>, tensor<6xf32>, tensor<6xf32>) -> (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>)
    "func.return"() : () -> ()
  }) : () -> ()
  "func.func"() <{function_type = (tensor<?x4xf32>, tensor<?x4xf32>, tensor<?xi1>, !norm.communicator) -> (), sym_name = "primitives"}> ({
  ^bb0(%arg0: tensor<?x4xf32>, %arg1: tensor<?x4xf32>, %arg2: tensor<?xi1>, %arg3: !norm.communicator):
    %1:3 = "norm.moments"(%arg0) <{axes = array<i64: 0>}> : (tensor<?x4xf32>) -> (tensor<i64>, tensor<4xf32>, tensor<4xf32>)
    %2:3 = "norm.moments"(%arg0, %arg2) <{axes = array<i64: 0>}> : (tensor<?x4xf32>, tensor<?xi1>) -> (tensor<i64>, tensor<4xf32>, tensor<4xf32>)
    %3:2 = "norm.sum"(%arg0, %arg1) <{axes = array<i64: 0>}> : (tensor<?x4xf32>, tensor<?x4xf32>) -> (tensor<4xf32>, tensor<4xf32>)
    %4:3 = "norm.all_reduce"(%1#0, %1#1, %1#2, %arg3) <{kind = #norm.reduction<moments>, operandSegmentSizes = array<i32: 3, 1>}> : (tensor<i64>, tensor<4xf32>, tensor<4xf32>, !norm.communicator) -> (tensor<i64>, tensor<4xf32>, tensor<4xf32>)
    %5:2 = "norm.all_reduce"(%3#0, %3#1, %arg3) <{kind = #norm.reduction<sum>, operandSegmentSizes = array<i32: 2, 1>}> : (tensor<4xf32>, tensor<4xf32>, !norm.communicator) -> (tensor<4xf32>, tensor<4xf32>)
    "func.return"() : () -> ()
  }) : () -> ()
  "shard.grid"() <{shape = array<i64: 2, 3>, sym_name = "grid"}> : () -> ()
  "func.func"() <{function_type = () -> (), sym_name = "subgrid"}> ({
    %0 = "norm.subgrid"() <{axes = array<i64: 1>, grid = @grid}> : () -> !norm.communicator
    "func.return"() : () -> ()
  }) : () -> ()
}) : () -> ()

