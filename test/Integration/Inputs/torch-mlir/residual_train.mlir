// Written by export.py, with torch-mlir 20261001 and PyTorch 2.16.0.
#map = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>
#map1 = affine_map<(d0, d1, d2, d3) -> (0, d1, 0, 0)>
#map2 = affine_map<(d0) -> (d0)>
#map3 = affine_map<(d0, d1, d2, d3) -> (d1, 0, 0)>
module {
  func.func @main(%arg0: tensor<2x4x5x7xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<i64>, tensor<4xf32>, tensor<4xf32>, tensor<i64>, tensor<2x4x5x7xf32>) {
    %cst = arith.constant dense<1> : tensor<i64>
    %cst_0 = arith.constant 0.000000e+00 : f32
    %cst_1 = arith.constant 0.000000e+00 : f64
    %cst_2 = arith.constant dense_resource<torch_tensor_4_torch.float32_7> : tensor<4xf32>
    %cst_3 = arith.constant dense_resource<torch_tensor_4_torch.float32_6> : tensor<4xf32>
    %cst_4 = arith.constant dense_resource<torch_tensor_4_torch.float32_5> : tensor<4xf32>
    %cst_5 = arith.constant dense_resource<torch_tensor_4_torch.float32_4> : tensor<4xf32>
    %cst_6 = arith.constant dense_resource<torch_tensor_4_4_3_3_torch.float32_1> : tensor<4x4x3x3xf32>
    %cst_7 = arith.constant dense_resource<torch_tensor_4_torch.float32_3> : tensor<4xf32>
    %cst_8 = arith.constant dense_resource<torch_tensor_4_torch.float32_2> : tensor<4xf32>
    %cst_9 = arith.constant dense_resource<torch_tensor_4_torch.float32_1> : tensor<4xf32>
    %cst_10 = arith.constant 1.0144927536231885 : f64
    %cst_11 = arith.constant 9.000000e-01 : f64
    %cst_12 = arith.constant dense_resource<torch_tensor_4_torch.float32> : tensor<4xf32>
    %cst_13 = arith.constant 1.000000e-01 : f64
    %cst_14 = arith.constant 1.000000e-05 : f64
    %cst_15 = arith.constant dense_resource<torch_tensor_4_4_3_3_torch.float32> : tensor<4x4x3x3xf32>
    %cst_16 = arith.constant 7.000000e+01 : f64
    %cst_17 = arith.constant 7.000000e+01 : f32
    %padded = tensor.pad %arg0 low[0, 0, 1, 1] high[0, 0, 1, 1] {
    ^bb0(%arg1: index, %arg2: index, %arg3: index, %arg4: index):
      tensor.yield %cst_0 : f32
    } : tensor<2x4x5x7xf32> to tensor<2x4x7x9xf32>
    %0 = tensor.empty() : tensor<2x4x5x7xf32>
    %1 = linalg.fill ins(%cst_0 : f32) outs(%0 : tensor<2x4x5x7xf32>) -> tensor<2x4x5x7xf32>
    %2 = linalg.conv_2d_nchw_fchw {dilations = dense<1> : vector<2xi64>, strides = dense<1> : vector<2xi64>} ins(%padded, %cst_15 : tensor<2x4x7x9xf32>, tensor<4x4x3x3xf32>) outs(%1 : tensor<2x4x5x7xf32>) -> tensor<2x4x5x7xf32>
    %3 = tensor.empty() : tensor<2x4x5x7xf64>
    %4 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%2 : tensor<2x4x5x7xf32>) outs(%3 : tensor<2x4x5x7xf64>) {
    ^bb0(%in: f32, %out: f64):
      %59 = arith.extf %in : f32 to f64
      linalg.yield %59 : f64
    } -> tensor<2x4x5x7xf64>
    %5 = tensor.empty() : tensor<1x4x1x1xf64>
    %6 = linalg.fill ins(%cst_1 : f64) outs(%5 : tensor<1x4x1x1xf64>) -> tensor<1x4x1x1xf64>
    %7 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["reduction", "parallel", "reduction", "reduction"]} ins(%4 : tensor<2x4x5x7xf64>) outs(%6 : tensor<1x4x1x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %59 = arith.addf %in, %out : f64
      linalg.yield %59 : f64
    } -> tensor<1x4x1x1xf64>
    %8 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%7 : tensor<1x4x1x1xf64>) outs(%5 : tensor<1x4x1x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %59 = arith.divf %in, %cst_16 : f64
      linalg.yield %59 : f64
    } -> tensor<1x4x1x1xf64>
    %9 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%4, %8 : tensor<2x4x5x7xf64>, tensor<1x4x1x1xf64>) outs(%3 : tensor<2x4x5x7xf64>) {
    ^bb0(%in: f64, %in_25: f64, %out: f64):
      %59 = arith.subf %in, %in_25 : f64
      linalg.yield %59 : f64
    } -> tensor<2x4x5x7xf64>
    %10 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%9, %9 : tensor<2x4x5x7xf64>, tensor<2x4x5x7xf64>) outs(%3 : tensor<2x4x5x7xf64>) {
    ^bb0(%in: f64, %in_25: f64, %out: f64):
      %59 = arith.mulf %in, %in_25 : f64
      linalg.yield %59 : f64
    } -> tensor<2x4x5x7xf64>
    %11 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["reduction", "parallel", "reduction", "reduction"]} ins(%10 : tensor<2x4x5x7xf64>) outs(%6 : tensor<1x4x1x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %59 = arith.addf %in, %out : f64
      linalg.yield %59 : f64
    } -> tensor<1x4x1x1xf64>
    %12 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%11 : tensor<1x4x1x1xf64>) outs(%5 : tensor<1x4x1x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %59 = arith.divf %in, %cst_16 : f64
      linalg.yield %59 : f64
    } -> tensor<1x4x1x1xf64>
    %13 = tensor.empty() : tensor<1x4x1x1xf32>
    %14 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%12 : tensor<1x4x1x1xf64>) outs(%13 : tensor<1x4x1x1xf32>) {
    ^bb0(%in: f64, %out: f32):
      %59 = arith.truncf %in : f64 to f32
      linalg.yield %59 : f32
    } -> tensor<1x4x1x1xf32>
    %15 = linalg.fill ins(%cst_0 : f32) outs(%13 : tensor<1x4x1x1xf32>) -> tensor<1x4x1x1xf32>
    %16 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["reduction", "parallel", "reduction", "reduction"]} ins(%2 : tensor<2x4x5x7xf32>) outs(%15 : tensor<1x4x1x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %59 = arith.addf %in, %out : f32
      linalg.yield %59 : f32
    } -> tensor<1x4x1x1xf32>
    %17 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%16 : tensor<1x4x1x1xf32>) outs(%13 : tensor<1x4x1x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %59 = arith.divf %in, %cst_17 : f32
      linalg.yield %59 : f32
    } -> tensor<1x4x1x1xf32>
    %18 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%14 : tensor<1x4x1x1xf32>) outs(%13 : tensor<1x4x1x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %59 = arith.truncf %cst_14 : f64 to f32
      %60 = arith.addf %in, %59 : f32
      linalg.yield %60 : f32
    } -> tensor<1x4x1x1xf32>
    %19 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%18 : tensor<1x4x1x1xf32>) outs(%13 : tensor<1x4x1x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %59 = math.rsqrt %in : f32
      linalg.yield %59 : f32
    } -> tensor<1x4x1x1xf32>
    %20 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%2, %17 : tensor<2x4x5x7xf32>, tensor<1x4x1x1xf32>) outs(%0 : tensor<2x4x5x7xf32>) {
    ^bb0(%in: f32, %in_25: f32, %out: f32):
      %59 = arith.subf %in, %in_25 : f32
      linalg.yield %59 : f32
    } -> tensor<2x4x5x7xf32>
    %21 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%20, %19 : tensor<2x4x5x7xf32>, tensor<1x4x1x1xf32>) outs(%0 : tensor<2x4x5x7xf32>) {
    ^bb0(%in: f32, %in_25: f32, %out: f32):
      %59 = arith.mulf %in, %in_25 : f32
      linalg.yield %59 : f32
    } -> tensor<2x4x5x7xf32>
    %collapsed = tensor.collapse_shape %17 [[0, 1, 2, 3]] : tensor<1x4x1x1xf32> into tensor<4xf32>
    %22 = tensor.empty() : tensor<4xf32>
    %23 = linalg.generic {indexing_maps = [#map2, #map2], iterator_types = ["parallel"]} ins(%collapsed : tensor<4xf32>) outs(%22 : tensor<4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %59 = arith.truncf %cst_13 : f64 to f32
      %60 = arith.mulf %in, %59 : f32
      linalg.yield %60 : f32
    } -> tensor<4xf32>
    %24 = linalg.generic {indexing_maps = [#map2, #map2], iterator_types = ["parallel"]} ins(%cst_12 : tensor<4xf32>) outs(%22 : tensor<4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %59 = arith.truncf %cst_11 : f64 to f32
      %60 = arith.mulf %in, %59 : f32
      linalg.yield %60 : f32
    } -> tensor<4xf32>
    %25 = linalg.generic {indexing_maps = [#map2, #map2, #map2], iterator_types = ["parallel"]} ins(%23, %24 : tensor<4xf32>, tensor<4xf32>) outs(%22 : tensor<4xf32>) {
    ^bb0(%in: f32, %in_25: f32, %out: f32):
      %59 = arith.addf %in, %in_25 : f32
      linalg.yield %59 : f32
    } -> tensor<4xf32>
    %collapsed_18 = tensor.collapse_shape %14 [[0, 1, 2, 3]] : tensor<1x4x1x1xf32> into tensor<4xf32>
    %26 = linalg.generic {indexing_maps = [#map2, #map2], iterator_types = ["parallel"]} ins(%collapsed_18 : tensor<4xf32>) outs(%22 : tensor<4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %59 = arith.truncf %cst_10 : f64 to f32
      %60 = arith.mulf %in, %59 : f32
      linalg.yield %60 : f32
    } -> tensor<4xf32>
    %27 = linalg.generic {indexing_maps = [#map2, #map2], iterator_types = ["parallel"]} ins(%26 : tensor<4xf32>) outs(%22 : tensor<4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %59 = arith.truncf %cst_13 : f64 to f32
      %60 = arith.mulf %in, %59 : f32
      linalg.yield %60 : f32
    } -> tensor<4xf32>
    %28 = linalg.generic {indexing_maps = [#map2, #map2], iterator_types = ["parallel"]} ins(%cst_9 : tensor<4xf32>) outs(%22 : tensor<4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %59 = arith.truncf %cst_11 : f64 to f32
      %60 = arith.mulf %in, %59 : f32
      linalg.yield %60 : f32
    } -> tensor<4xf32>
    %29 = linalg.generic {indexing_maps = [#map2, #map2, #map2], iterator_types = ["parallel"]} ins(%27, %28 : tensor<4xf32>, tensor<4xf32>) outs(%22 : tensor<4xf32>) {
    ^bb0(%in: f32, %in_25: f32, %out: f32):
      %59 = arith.addf %in, %in_25 : f32
      linalg.yield %59 : f32
    } -> tensor<4xf32>
    %expanded = tensor.expand_shape %cst_8 [[0, 1, 2]] output_shape [4, 1, 1] : tensor<4xf32> into tensor<4x1x1xf32>
    %30 = linalg.generic {indexing_maps = [#map, #map3, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%21, %expanded : tensor<2x4x5x7xf32>, tensor<4x1x1xf32>) outs(%0 : tensor<2x4x5x7xf32>) {
    ^bb0(%in: f32, %in_25: f32, %out: f32):
      %59 = arith.mulf %in, %in_25 : f32
      linalg.yield %59 : f32
    } -> tensor<2x4x5x7xf32>
    %expanded_19 = tensor.expand_shape %cst_7 [[0, 1, 2]] output_shape [4, 1, 1] : tensor<4xf32> into tensor<4x1x1xf32>
    %31 = linalg.generic {indexing_maps = [#map, #map3, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%30, %expanded_19 : tensor<2x4x5x7xf32>, tensor<4x1x1xf32>) outs(%0 : tensor<2x4x5x7xf32>) {
    ^bb0(%in: f32, %in_25: f32, %out: f32):
      %59 = arith.addf %in, %in_25 : f32
      linalg.yield %59 : f32
    } -> tensor<2x4x5x7xf32>
    %32 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%31 : tensor<2x4x5x7xf32>) outs(%0 : tensor<2x4x5x7xf32>) {
    ^bb0(%in: f32, %out: f32):
      %59 = arith.cmpf ugt, %in, %cst_0 : f32
      %60 = arith.select %59, %in, %cst_0 : f32
      linalg.yield %60 : f32
    } -> tensor<2x4x5x7xf32>
    %padded_20 = tensor.pad %32 low[0, 0, 1, 1] high[0, 0, 1, 1] {
    ^bb0(%arg1: index, %arg2: index, %arg3: index, %arg4: index):
      tensor.yield %cst_0 : f32
    } : tensor<2x4x5x7xf32> to tensor<2x4x7x9xf32>
    %33 = linalg.conv_2d_nchw_fchw {dilations = dense<1> : vector<2xi64>, strides = dense<1> : vector<2xi64>} ins(%padded_20, %cst_6 : tensor<2x4x7x9xf32>, tensor<4x4x3x3xf32>) outs(%1 : tensor<2x4x5x7xf32>) -> tensor<2x4x5x7xf32>
    %34 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%33 : tensor<2x4x5x7xf32>) outs(%3 : tensor<2x4x5x7xf64>) {
    ^bb0(%in: f32, %out: f64):
      %59 = arith.extf %in : f32 to f64
      linalg.yield %59 : f64
    } -> tensor<2x4x5x7xf64>
    %35 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["reduction", "parallel", "reduction", "reduction"]} ins(%34 : tensor<2x4x5x7xf64>) outs(%6 : tensor<1x4x1x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %59 = arith.addf %in, %out : f64
      linalg.yield %59 : f64
    } -> tensor<1x4x1x1xf64>
    %36 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%35 : tensor<1x4x1x1xf64>) outs(%5 : tensor<1x4x1x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %59 = arith.divf %in, %cst_16 : f64
      linalg.yield %59 : f64
    } -> tensor<1x4x1x1xf64>
    %37 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%34, %36 : tensor<2x4x5x7xf64>, tensor<1x4x1x1xf64>) outs(%3 : tensor<2x4x5x7xf64>) {
    ^bb0(%in: f64, %in_25: f64, %out: f64):
      %59 = arith.subf %in, %in_25 : f64
      linalg.yield %59 : f64
    } -> tensor<2x4x5x7xf64>
    %38 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%37, %37 : tensor<2x4x5x7xf64>, tensor<2x4x5x7xf64>) outs(%3 : tensor<2x4x5x7xf64>) {
    ^bb0(%in: f64, %in_25: f64, %out: f64):
      %59 = arith.mulf %in, %in_25 : f64
      linalg.yield %59 : f64
    } -> tensor<2x4x5x7xf64>
    %39 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["reduction", "parallel", "reduction", "reduction"]} ins(%38 : tensor<2x4x5x7xf64>) outs(%6 : tensor<1x4x1x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %59 = arith.addf %in, %out : f64
      linalg.yield %59 : f64
    } -> tensor<1x4x1x1xf64>
    %40 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%39 : tensor<1x4x1x1xf64>) outs(%5 : tensor<1x4x1x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %59 = arith.divf %in, %cst_16 : f64
      linalg.yield %59 : f64
    } -> tensor<1x4x1x1xf64>
    %41 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%40 : tensor<1x4x1x1xf64>) outs(%13 : tensor<1x4x1x1xf32>) {
    ^bb0(%in: f64, %out: f32):
      %59 = arith.truncf %in : f64 to f32
      linalg.yield %59 : f32
    } -> tensor<1x4x1x1xf32>
    %42 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["reduction", "parallel", "reduction", "reduction"]} ins(%33 : tensor<2x4x5x7xf32>) outs(%15 : tensor<1x4x1x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %59 = arith.addf %in, %out : f32
      linalg.yield %59 : f32
    } -> tensor<1x4x1x1xf32>
    %43 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%42 : tensor<1x4x1x1xf32>) outs(%13 : tensor<1x4x1x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %59 = arith.divf %in, %cst_17 : f32
      linalg.yield %59 : f32
    } -> tensor<1x4x1x1xf32>
    %44 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%41 : tensor<1x4x1x1xf32>) outs(%13 : tensor<1x4x1x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %59 = arith.truncf %cst_14 : f64 to f32
      %60 = arith.addf %in, %59 : f32
      linalg.yield %60 : f32
    } -> tensor<1x4x1x1xf32>
    %45 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%44 : tensor<1x4x1x1xf32>) outs(%13 : tensor<1x4x1x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %59 = math.rsqrt %in : f32
      linalg.yield %59 : f32
    } -> tensor<1x4x1x1xf32>
    %46 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%33, %43 : tensor<2x4x5x7xf32>, tensor<1x4x1x1xf32>) outs(%0 : tensor<2x4x5x7xf32>) {
    ^bb0(%in: f32, %in_25: f32, %out: f32):
      %59 = arith.subf %in, %in_25 : f32
      linalg.yield %59 : f32
    } -> tensor<2x4x5x7xf32>
    %47 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%46, %45 : tensor<2x4x5x7xf32>, tensor<1x4x1x1xf32>) outs(%0 : tensor<2x4x5x7xf32>) {
    ^bb0(%in: f32, %in_25: f32, %out: f32):
      %59 = arith.mulf %in, %in_25 : f32
      linalg.yield %59 : f32
    } -> tensor<2x4x5x7xf32>
    %collapsed_21 = tensor.collapse_shape %43 [[0, 1, 2, 3]] : tensor<1x4x1x1xf32> into tensor<4xf32>
    %48 = linalg.generic {indexing_maps = [#map2, #map2], iterator_types = ["parallel"]} ins(%collapsed_21 : tensor<4xf32>) outs(%22 : tensor<4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %59 = arith.truncf %cst_13 : f64 to f32
      %60 = arith.mulf %in, %59 : f32
      linalg.yield %60 : f32
    } -> tensor<4xf32>
    %49 = linalg.generic {indexing_maps = [#map2, #map2], iterator_types = ["parallel"]} ins(%cst_5 : tensor<4xf32>) outs(%22 : tensor<4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %59 = arith.truncf %cst_11 : f64 to f32
      %60 = arith.mulf %in, %59 : f32
      linalg.yield %60 : f32
    } -> tensor<4xf32>
    %50 = linalg.generic {indexing_maps = [#map2, #map2, #map2], iterator_types = ["parallel"]} ins(%48, %49 : tensor<4xf32>, tensor<4xf32>) outs(%22 : tensor<4xf32>) {
    ^bb0(%in: f32, %in_25: f32, %out: f32):
      %59 = arith.addf %in, %in_25 : f32
      linalg.yield %59 : f32
    } -> tensor<4xf32>
    %collapsed_22 = tensor.collapse_shape %41 [[0, 1, 2, 3]] : tensor<1x4x1x1xf32> into tensor<4xf32>
    %51 = linalg.generic {indexing_maps = [#map2, #map2], iterator_types = ["parallel"]} ins(%collapsed_22 : tensor<4xf32>) outs(%22 : tensor<4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %59 = arith.truncf %cst_10 : f64 to f32
      %60 = arith.mulf %in, %59 : f32
      linalg.yield %60 : f32
    } -> tensor<4xf32>
    %52 = linalg.generic {indexing_maps = [#map2, #map2], iterator_types = ["parallel"]} ins(%51 : tensor<4xf32>) outs(%22 : tensor<4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %59 = arith.truncf %cst_13 : f64 to f32
      %60 = arith.mulf %in, %59 : f32
      linalg.yield %60 : f32
    } -> tensor<4xf32>
    %53 = linalg.generic {indexing_maps = [#map2, #map2], iterator_types = ["parallel"]} ins(%cst_4 : tensor<4xf32>) outs(%22 : tensor<4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %59 = arith.truncf %cst_11 : f64 to f32
      %60 = arith.mulf %in, %59 : f32
      linalg.yield %60 : f32
    } -> tensor<4xf32>
    %54 = linalg.generic {indexing_maps = [#map2, #map2, #map2], iterator_types = ["parallel"]} ins(%52, %53 : tensor<4xf32>, tensor<4xf32>) outs(%22 : tensor<4xf32>) {
    ^bb0(%in: f32, %in_25: f32, %out: f32):
      %59 = arith.addf %in, %in_25 : f32
      linalg.yield %59 : f32
    } -> tensor<4xf32>
    %expanded_23 = tensor.expand_shape %cst_3 [[0, 1, 2]] output_shape [4, 1, 1] : tensor<4xf32> into tensor<4x1x1xf32>
    %55 = linalg.generic {indexing_maps = [#map, #map3, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%47, %expanded_23 : tensor<2x4x5x7xf32>, tensor<4x1x1xf32>) outs(%0 : tensor<2x4x5x7xf32>) {
    ^bb0(%in: f32, %in_25: f32, %out: f32):
      %59 = arith.mulf %in, %in_25 : f32
      linalg.yield %59 : f32
    } -> tensor<2x4x5x7xf32>
    %expanded_24 = tensor.expand_shape %cst_2 [[0, 1, 2]] output_shape [4, 1, 1] : tensor<4xf32> into tensor<4x1x1xf32>
    %56 = linalg.generic {indexing_maps = [#map, #map3, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%55, %expanded_24 : tensor<2x4x5x7xf32>, tensor<4x1x1xf32>) outs(%0 : tensor<2x4x5x7xf32>) {
    ^bb0(%in: f32, %in_25: f32, %out: f32):
      %59 = arith.addf %in, %in_25 : f32
      linalg.yield %59 : f32
    } -> tensor<2x4x5x7xf32>
    %57 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%arg0, %56 : tensor<2x4x5x7xf32>, tensor<2x4x5x7xf32>) outs(%0 : tensor<2x4x5x7xf32>) {
    ^bb0(%in: f32, %in_25: f32, %out: f32):
      %59 = arith.addf %in, %in_25 : f32
      linalg.yield %59 : f32
    } -> tensor<2x4x5x7xf32>
    %58 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%57 : tensor<2x4x5x7xf32>) outs(%0 : tensor<2x4x5x7xf32>) {
    ^bb0(%in: f32, %out: f32):
      %59 = arith.cmpf ugt, %in, %cst_0 : f32
      %60 = arith.select %59, %in, %cst_0 : f32
      linalg.yield %60 : f32
    } -> tensor<2x4x5x7xf32>
    return %25, %29, %cst, %50, %54, %cst, %58 : tensor<4xf32>, tensor<4xf32>, tensor<i64>, tensor<4xf32>, tensor<4xf32>, tensor<i64>, tensor<2x4x5x7xf32>
  }
}

{-#
  dialect_resources: {
    builtin: {
      torch_tensor_4_torch.float32_7: "0x040000003602E73E2E267ABF8F890A3F69C334BF",
      torch_tensor_4_torch.float32_6: "0x0400000057F83DBE9B1809BF952A3CBF31A564BF",
      torch_tensor_4_torch.float32_5: "0x040000003DD4353FDC57473F8A266E3FC90F5D3F",
      torch_tensor_4_torch.float32_4: "0x04000000E24857BF8D1F52BF4D2DB03E3B5F02BF",
      torch_tensor_4_4_3_3_torch.float32_1: "0x04000000C52ACA3E074ABEBD8B62E33E77963B3F8E77733FDB2B363F9D007ABFE9618FBEA582EB3E282028BFF6542C3DD02D64BF0E9A19BF508476BF8C5F163FBE590DBF215C9EBE792D5B3F0252D13ECFB26FBF35AD2BBFABC9783E062A1E3EEA3206BF4C515E3FFC66693EB4F3913DB922383E1CA5EB3E7E91C0BE7A7150BE5C8F14BF4FAB20BFC784633FCE4CF53EA8529CBC4F900BBFF989FBBE004A62BF945006BE95B8C0BE440EC93E3E5D7ABEFD0A24BF4F5D73BF75915DBFBDB2B73E61A8BDBD15D4953D80184B3FB50D7B3FE1F210BFF9FDA63E9E5BF2BE3B6D75BF354A043F6D4DB8BE7BAA6EBE9ADF343E2F7F293FD113843E11CC3E3F99E4E7BE9899183F53F420BF4FD4673FEDFCBF3EFAA811BFC20D653F7765EC3EB9F6FBBEC6C812BFAA19153D56DC72BF7BC615BF813E1ABE96D980BEF03195BD4DB5E3BEFEBB313E484B3A3FDDD243BFA15E0E3D92613CBF7710DE3EA7DE54BE9CFB053E252922BF84D635BF97AFC3BC41DA93BE4C80613FB6D8073FADA1FE3E5BB44E3FA84955BFC5C7D53DCA012D3EED826C3F47D7D4BE17B204BF46A64CBF899677BF44EB5B3F9AFEAD3E90FF113F2582DFBED0F7303E41415FBF3B7AEBBC3E7A743F4CC5403FA9B9A5BEEC526C3F685E09BF1E0D663F42FC613F1531193F2594853EACA23F3F7EF2D3BEBBA8323F5669713E053979BFD16E9CBEE22634BF57B2763FC13031BDA0F5AABBE2D18E3EC29186BE35E839BF9EEC243F41CC1EBF4173B93C52260DBF54E74DBF2B71393F8122723F85F26B3F0B28503FEF4F0C3FFFDBAABEE17956BF",
      torch_tensor_4_torch.float32_3: "0x040000001262DB3EE0687F3F837B33BF057B3C3F",
      torch_tensor_4_torch.float32_2: "0x0400000075C51C3F2BC8D03E10AF4CBF6DC6563F",
      torch_tensor_4_torch.float32_1: "0x040000003A56673F4BD8483F951E343F77DA083F",
      torch_tensor_4_torch.float32: "0x04000000BACD2CBF7EAA6C3EAB9A40BF222E323F",
      torch_tensor_4_4_3_3_torch.float32: "0x04000000ABF0C73D9A5ADC3E9B75523E6ED7B73DDF5A1CBE4465953E8DA4FFBD7996483F35656D3F37B66EBEFC5C153F0AB56C3DF25A0B3ECDE7593F29A15BBFCA6353BFEFA575BF264D2A3F906A0E3F3B723D3F770D753F502B193FD1C79DBD85A10F3F897143BF75478F3E669A36BFA5AB633F40FB323DB9C52EBE5518F1BE5C680C3FB69BB3BD19270C3E2F6176BFE1EA703E7192653E177B6F3EF332633F1A2FBA3E29DD8FBE64F500BED55FCA3E212A61BFE5C4AA3EB2BBAE3EBD4814BF5FFD3DBF5A00BDBE678F8BBE53C30F3EFB7CFBBD230C7A3FC8C04BBF1B0E15BFD7682DBF6EC89C3E20A1FCBEB7FD89BDA6DA02BF8A9B2EBFE97C47BFDD14A03E164039BF8F591BBFE96C86BE3A59243FBE484EBF1D072D3F31CC4EBF7FF2733F996780BD081A743F3FB9563E8301F53E94EF6BBFDA67DEBE997542BFA0C0D0BE1F3643BF9E62BABEE2962FBE0F285FBF6917C53E5866083EBD3DF0BEB4723E3D08E74FBFD6891B3EB6CC5B3F0FC9B9BEA06DAB3EFE843CBFE184DD3EEEA5D7BEBE3422BFB22D313E77B475BFD46A283F8E987DBF8A15B63E0883EBBEB4D6F03EFAA36C3F6EA300BF60F81B3E7B803C3ECFF8133E3FC80DBFB8CE673F0F93D8BD7A5C313F4C44CC3EB06CCFBE1CAA203FCCF453BEF51F433F6472263ED172433F0027C53E0FA9E63EE2962D3BCB83693F2B72933EE2F11BBEAFE4593E4F2C76BFF92FCBBE8804A43EE5F5D6BE13B2713EB7E111BE25A33ABF148FCEBEC3490F3E801B3A3ED637183EADE09C3EF6C09B3E7E740CBE28084B3FDC9D87BE405903BE2EAA483F"
    }
  }
#-}
