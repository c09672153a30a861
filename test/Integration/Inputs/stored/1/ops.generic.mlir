"builtin.module"() ({
  "func.func"() <{function_type = (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<i64>, tensor<f32>) -> (), sym_name = "batch"}> ({
  ^bb0(%arg29: tensor<2x4x6xf16>, %arg30: tensor<2x4x6xf16>, %arg31: tensor<4xf32>, %arg32: tensor<4xf32>, %arg33: tensor<4xf32>, %arg34: tensor<4xf32>, %arg35: tensor<i64>, %arg36: tensor<f32>):
    %30 = "norm.world"() : () -> !norm.communicator
    %31:4 = "norm.batch_norm"(%arg29) <{epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, feature_axes = array<i64: 1>, operandSegmentSizes = array<i32: 1, 0, 0, 0>}> : (tensor<2x4x6xf16>) -> (tensor<2x4x6xf16>, tensor<4xf32>, tensor<4xf32>, tensor<i64>)
    %32:4 = "norm.sync_batch_norm"(%arg29, %30) <{epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, feature_axes = array<i64: 1>, operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>}> : (tensor<2x4x6xf16>, !norm.communicator) -> (tensor<2x4x6xf16>, tensor<4xf32>, tensor<4xf32>, tensor<i64>)
    %33 = "norm.batch_norm_inference"(%arg29, %arg31, %arg32) <{epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, feature_axes = array<i64: 1>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>}> : (tensor<2x4x6xf16>, tensor<4xf32>, tensor<4xf32>) -> tensor<2x4x6xf16>
    %34:3 = "norm.batch_norm_grad"(%arg30, %arg29, %arg31, %arg32) <{epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, feature_axes = array<i64: 1>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0, 0>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<4xf32>, tensor<4xf32>) -> (tensor<2x4x6xf16>, tensor<4xf32>, tensor<4xf32>)
    %35:3 = "norm.sync_batch_norm_grad"(%arg30, %arg29, %30, %arg31, %arg32, %arg35) <{epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, feature_axes = array<i64: 1>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1, 0, 0, 0>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, !norm.communicator, tensor<4xf32>, tensor<4xf32>, tensor<i64>) -> (tensor<2x4x6xf16>, tensor<4xf32>, tensor<4xf32>)
    %36:3 = "norm.batch_norm_inference_grad"(%arg30, %arg29, %arg31, %arg32) <{epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, feature_axes = array<i64: 1>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<4xf32>, tensor<4xf32>) -> (tensor<2x4x6xf16>, tensor<4xf32>, tensor<4xf32>)
    %37 = "norm.batch_norm_fisher"(%arg30, %arg29) <{epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, feature_axes = array<i64: 1>, wrt = #norm.parameters<scale, bias>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>) -> tensor<8x8xf32>
    %38:2 = "norm.update_running"(%arg33, %arg34, %arg31, %arg32, %arg35, %arg36) : (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<i64>, tensor<f32>) -> (tensor<4xf32>, tensor<4xf32>)
    "func.return"() : () -> ()
  }) : () -> ()
  "func.func"() <{function_type = (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<i64>, tensor<f32>, tensor<2x4xi1>, !norm.communicator) -> (), sym_name = "batch_clauses"}> ({
  ^bb0(%arg19: tensor<2x4x6xf16>, %arg20: tensor<2x4x6xf16>, %arg21: tensor<6xf32>, %arg22: tensor<6xf32>, %arg23: tensor<6xf32>, %arg24: tensor<6xf32>, %arg25: tensor<i64>, %arg26: tensor<f32>, %arg27: tensor<2x4xi1>, %arg28: !norm.communicator):
    %21:4 = "norm.batch_norm"(%arg19, %arg23, %arg24, %arg27) <{epsilon = 5.000000e-01 : f64, epsilon_mode = #norm.epsilon_mode<max>, feature_axes = array<i64: 2>, operandSegmentSizes = array<i32: 1, 1, 1, 1>}> : (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>, tensor<2x4xi1>) -> (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>, tensor<i64>)
    %22:4 = "norm.sync_batch_norm"(%arg19, %arg28, %arg23, %arg24, %arg27) <{epsilon = 5.000000e-01 : f64, epsilon_mode = #norm.epsilon_mode<max>, feature_axes = array<i64: 2>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1>}> : (tensor<2x4x6xf16>, !norm.communicator, tensor<6xf32>, tensor<6xf32>, tensor<2x4xi1>) -> (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>, tensor<i64>)
    %23 = "norm.batch_norm_inference"(%arg19, %arg21, %arg22, %arg23, %arg24) <{epsilon = 5.000000e-01 : f64, epsilon_mode = #norm.epsilon_mode<max>, feature_axes = array<i64: 2>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1>}> : (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>) -> tensor<2x4x6xf16>
    %24:3 = "norm.batch_norm_grad"(%arg20, %arg19, %arg21, %arg22, %arg23, %arg24, %arg27) <{epsilon = 5.000000e-01 : f64, epsilon_mode = #norm.epsilon_mode<max>, feature_axes = array<i64: 2>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1, 1>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<2x4xi1>) -> (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>)
    %25:3 = "norm.sync_batch_norm_grad"(%arg20, %arg19, %arg28, %arg21, %arg22, %arg25, %arg23, %arg24, %arg27) <{epsilon = 5.000000e-01 : f64, epsilon_mode = #norm.epsilon_mode<max>, feature_axes = array<i64: 2>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1, 1, 1, 1>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, !norm.communicator, tensor<6xf32>, tensor<6xf32>, tensor<i64>, tensor<6xf32>, tensor<6xf32>, tensor<2x4xi1>) -> (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>)
    %26:3 = "norm.batch_norm_inference_grad"(%arg20, %arg19, %arg21, %arg22, %arg23, %arg24) <{epsilon = 5.000000e-01 : f64, epsilon_mode = #norm.epsilon_mode<max>, feature_axes = array<i64: 2>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>) -> (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>)
    %27 = "norm.batch_norm_fisher"(%arg20, %arg19, %arg26) <{diagonal, epsilon = 5.000000e-01 : f64, epsilon_mode = #norm.epsilon_mode<max>, feature_axes = array<i64: 2>, wrt = #norm.parameters<scale>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<f32>) -> tensor<6xf32>
    %28 = "norm.batch_norm_fisher"(%arg20, %arg19) <{epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, feature_axes = array<i64: 1>, wrt = #norm.parameters<bias>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>) -> tensor<4x4xf32>
    %29:2 = "norm.update_running"(%arg23, %arg24, %arg21, %arg22, %arg25, %arg26) <{unbiased}> : (tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<i64>, tensor<f32>) -> (tensor<6xf32>, tensor<6xf32>)
    "func.return"() : () -> ()
  }) : () -> ()
  "func.func"() <{function_type = (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<2x2xf32>, tensor<2x2xf32>, tensor<6xf32>, tensor<6xf32>) -> (), sym_name = "group"}> ({
  ^bb0(%arg13: tensor<2x4x6xf16>, %arg14: tensor<2x4x6xf16>, %arg15: tensor<2x2xf32>, %arg16: tensor<2x2xf32>, %arg17: tensor<6xf32>, %arg18: tensor<6xf32>):
    %17:3 = "norm.group_norm"(%arg13) <{channel_axis = 1 : i64, epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, groups = 2 : i64, operandSegmentSizes = array<i32: 1, 0, 0>}> : (tensor<2x4x6xf16>) -> (tensor<2x4x6xf16>, tensor<2x2xf32>, tensor<2x2xf32>)
    %18:3 = "norm.group_norm_grad"(%arg14, %arg13, %arg15, %arg16) <{channel_axis = 1 : i64, epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, groups = 2 : i64, operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<2x2xf32>, tensor<2x2xf32>) -> (tensor<2x4x6xf16>, tensor<4xf32>, tensor<4xf32>)
    %19:3 = "norm.group_norm"(%arg13, %arg17, %arg18) <{channel_axis = 2 : i64, epsilon = 5.000000e-01 : f64, epsilon_mode = #norm.epsilon_mode<max>, groups = 3 : i64, operandSegmentSizes = array<i32: 1, 1, 1>}> : (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>) -> (tensor<2x4x6xf16>, tensor<2x3xf32>, tensor<2x3xf32>)
    %20:3 = "norm.group_norm_grad"(%arg14, %arg13, %arg15, %arg16, %arg17, %arg18) <{channel_axis = 2 : i64, epsilon = 5.000000e-01 : f64, epsilon_mode = #norm.epsilon_mode<max>, groups = 2 : i64, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<2x2xf32>, tensor<2x2xf32>, tensor<6xf32>, tensor<6xf32>) -> (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>)
    "func.return"() : () -> ()
  }) : () -> ()
  "func.func"() <{function_type = (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<2x4xf32>, tensor<2x4xf32>, tensor<6xf32>, tensor<6xf32>) -> (), sym_name = "trailing"}> ({
  ^bb0(%arg7: tensor<2x4x6xf16>, %arg8: tensor<2x4x6xf16>, %arg9: tensor<2x4xf32>, %arg10: tensor<2x4xf32>, %arg11: tensor<6xf32>, %arg12: tensor<6xf32>):
    %9:3 = "norm.layer_norm"(%arg7) <{epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, operandSegmentSizes = array<i32: 1, 0, 0>}> : (tensor<2x4x6xf16>) -> (tensor<2x4x6xf16>, tensor<2x4xf32>, tensor<2x4xf32>)
    %10:2 = "norm.rms_norm"(%arg7) <{epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, operandSegmentSizes = array<i32: 1, 0, 0>}> : (tensor<2x4x6xf16>) -> (tensor<2x4x6xf16>, tensor<2x4xf32>)
    %11:3 = "norm.layer_norm_grad"(%arg8, %arg7, %arg9, %arg10) <{epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<2x4xf32>, tensor<2x4xf32>) -> (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>)
    %12:3 = "norm.rms_norm_grad"(%arg8, %arg7, %arg10) <{epsilon = 1.000000e-05 : f64, epsilon_mode = #norm.epsilon_mode<add>, operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<2x4xf32>) -> (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>)
    %13:3 = "norm.layer_norm"(%arg7, %arg11, %arg12) <{epsilon = 5.000000e-01 : f64, epsilon_mode = #norm.epsilon_mode<max>, first_axis = 2 : i64, operandSegmentSizes = array<i32: 1, 1, 1>}> : (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>) -> (tensor<2x4x6xf16>, tensor<2x4xf32>, tensor<2x4xf32>)
    %14:2 = "norm.rms_norm"(%arg7, %arg11, %arg12) <{epsilon = 5.000000e-01 : f64, epsilon_mode = #norm.epsilon_mode<max>, first_axis = 2 : i64, operandSegmentSizes = array<i32: 1, 1, 1>}> : (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>) -> (tensor<2x4x6xf16>, tensor<2x4xf32>)
    %15:3 = "norm.layer_norm_grad"(%arg8, %arg7, %arg9, %arg10, %arg11, %arg12) <{epsilon = 5.000000e-01 : f64, epsilon_mode = #norm.epsilon_mode<max>, first_axis = 2 : i64, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<2x4xf32>, tensor<2x4xf32>, tensor<6xf32>, tensor<6xf32>) -> (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>)
    %16:3 = "norm.rms_norm_grad"(%arg8, %arg7, %arg10, %arg11, %arg12) <{epsilon = 5.000000e-01 : f64, epsilon_mode = #norm.epsilon_mode<max>, first_axis = 2 : i64, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1>}> : (tensor<2x4x6xf16>, tensor<2x4x6xf16>, tensor<2x4xf32>, tensor<6xf32>, tensor<6xf32>) -> (tensor<2x4x6xf16>, tensor<6xf32>, tensor<6xf32>)
    "func.return"() : () -> ()
  }) : () -> ()
  "func.func"() <{function_type = (tensor<?x4xf32>, tensor<?x4xf32>, tensor<?xi1>, !norm.communicator) -> (), sym_name = "primitives"}> ({
  ^bb0(%arg3: tensor<?x4xf32>, %arg4: tensor<?x4xf32>, %arg5: tensor<?xi1>, %arg6: !norm.communicator):
    %4:3 = "norm.moments"(%arg3) <{axes = array<i64: 0>}> : (tensor<?x4xf32>) -> (tensor<i64>, tensor<4xf32>, tensor<4xf32>)
    %5:3 = "norm.moments"(%arg3, %arg5) <{axes = array<i64: 0>}> : (tensor<?x4xf32>, tensor<?xi1>) -> (tensor<i64>, tensor<4xf32>, tensor<4xf32>)
    %6:2 = "norm.sum"(%arg3, %arg4) <{axes = array<i64: 0>}> : (tensor<?x4xf32>, tensor<?x4xf32>) -> (tensor<4xf32>, tensor<4xf32>)
    %7:3 = "norm.all_reduce"(%4#0, %4#1, %4#2, %arg6) <{kind = #norm.reduction<moments>, operandSegmentSizes = array<i32: 3, 1>}> : (tensor<i64>, tensor<4xf32>, tensor<4xf32>, !norm.communicator) -> (tensor<i64>, tensor<4xf32>, tensor<4xf32>)
    %8:2 = "norm.all_reduce"(%6#0, %6#1, %arg6) <{kind = #norm.reduction<sum>, operandSegmentSizes = array<i32: 2, 1>}> : (tensor<4xf32>, tensor<4xf32>, !norm.communicator) -> (tensor<4xf32>, tensor<4xf32>)
    "func.return"() : () -> ()
  }) : () -> ()
  "func.func"() <{function_type = (f32, vector<4xf32>, vector<4xf32>) -> (), sym_name = "scopes"}> ({
  ^bb0(%arg0: f32, %arg1: vector<4xf32>, %arg2: vector<4xf32>):
    %1 = "norm.all_reduce"(%arg1) <{kind = #norm.reduction<sum>, operandSegmentSizes = array<i32: 1, 0>, scope = #norm.scope<lane>}> : (vector<4xf32>) -> vector<4xf32>
    %2 = "norm.all_reduce"(%arg1) <{kind = #norm.reduction<sum>, operandSegmentSizes = array<i32: 1, 0>, scope = #norm.scope<subgroup, rows = 4, columns = 8, span = 2>}> : (vector<4xf32>) -> vector<4xf32>
    %3:3 = "norm.all_reduce"(%arg0, %arg1, %arg2) <{kind = #norm.reduction<moments>, operandSegmentSizes = array<i32: 3, 0>, scope = #norm.scope<workgroup, rows = 64>}> : (f32, vector<4xf32>, vector<4xf32>) -> (f32, vector<4xf32>, vector<4xf32>)
    "func.return"() : () -> ()
  }) : () -> ()
  "shard.grid"() <{shape = array<i64: 2, 3>, sym_name = "grid"}> : () -> ()
  "func.func"() <{function_type = () -> (), sym_name = "subgrid"}> ({
    %0 = "norm.subgrid"() <{axes = array<i64: 1>, grid = @grid}> : () -> !norm.communicator
    "func.return"() : () -> ()
  }) : () -> ()
}) : () -> ()

