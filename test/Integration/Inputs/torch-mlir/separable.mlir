// Written by export.py, with torch-mlir 20261001 and PyTorch 2.16.0.
#map = affine_map<(d0) -> (d0)>
#map1 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>
#map2 = affine_map<(d0, d1, d2, d3) -> (d1, d2, 0)>
#map3 = affine_map<(d0, d1) -> (d1)>
#map4 = affine_map<(d0, d1) -> (d0, d1)>
module {
  func.func @main(%arg0: tensor<2x4x3x4xf32>) -> tensor<2x5xf32> {
    %cst = arith.constant 0.000000e+00 : f32
    %cst_0 = arith.constant dense_resource<torch_tensor_5_torch.float32_4> : tensor<5xf32>
    %cst_1 = arith.constant dense_resource<torch_tensor_5_torch.float32_3> : tensor<5xf32>
    %cst_2 = arith.constant dense_resource<torch_tensor_5_torch.float32_2> : tensor<5xf32>
    %cst_3 = arith.constant dense_resource<torch_tensor_5_torch.float32_1> : tensor<5xf32>
    %cst_4 = arith.constant dense_resource<torch_tensor_5_torch.float32> : tensor<5xf32>
    %cst_5 = arith.constant dense_resource<torch_tensor_5_12_torch.float32> : tensor<5x12xf32>
    %cst_6 = arith.constant dense_resource<torch_tensor_6_torch.float32_4> : tensor<6xf32>
    %cst_7 = arith.constant dense_resource<torch_tensor_6_torch.float32_3> : tensor<6xf32>
    %cst_8 = arith.constant dense_resource<torch_tensor_6_torch.float32_2> : tensor<6xf32>
    %cst_9 = arith.constant dense_resource<torch_tensor_6_torch.float32_1> : tensor<6xf32>
    %cst_10 = arith.constant dense_resource<torch_tensor_6_torch.float32> : tensor<6xf32>
    %cst_11 = arith.constant dense_resource<torch_tensor_6_2_1_1_torch.float32> : tensor<6x2x1x1xf32>
    %cst_12 = arith.constant dense_resource<torch_tensor_4_torch.float32_3> : tensor<4xf32>
    %cst_13 = arith.constant dense_resource<torch_tensor_4_torch.float32_2> : tensor<4xf32>
    %cst_14 = arith.constant 1.000000e-05 : f64
    %cst_15 = arith.constant dense_resource<torch_tensor_4_torch.float32_1> : tensor<4xf32>
    %cst_16 = arith.constant dense_resource<torch_tensor_4_torch.float32> : tensor<4xf32>
    %cst_17 = arith.constant dense_resource<torch_tensor_4_1_3_3_torch.float32> : tensor<4x1x3x3xf32>
    %0 = tensor.empty() : tensor<2x4x1x2xf32>
    %1 = linalg.fill ins(%cst : f32) outs(%0 : tensor<2x4x1x2xf32>) -> tensor<2x4x1x2xf32>
    %collapsed = tensor.collapse_shape %cst_17 [[0, 1], [2], [3]] : tensor<4x1x3x3xf32> into tensor<4x3x3xf32>
    %2 = linalg.depthwise_conv_2d_nchw_chw {dilations = dense<1> : vector<2xi64>, strides = dense<1> : vector<2xi64>} ins(%arg0, %collapsed : tensor<2x4x3x4xf32>, tensor<4x3x3xf32>) outs(%1 : tensor<2x4x1x2xf32>) -> tensor<2x4x1x2xf32>
    %3 = tensor.empty() : tensor<4xf32>
    %4 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%cst_15 : tensor<4xf32>) outs(%3 : tensor<4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %32 = arith.truncf %cst_14 : f64 to f32
      %33 = arith.addf %in, %32 : f32
      linalg.yield %33 : f32
    } -> tensor<4xf32>
    %5 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%4 : tensor<4xf32>) outs(%3 : tensor<4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %32 = math.rsqrt %in : f32
      linalg.yield %32 : f32
    } -> tensor<4xf32>
    %expanded = tensor.expand_shape %cst_16 [[0, 1, 2]] output_shape [4, 1, 1] : tensor<4xf32> into tensor<4x1x1xf32>
    %expanded_18 = tensor.expand_shape %5 [[0, 1, 2]] output_shape [4, 1, 1] : tensor<4xf32> into tensor<4x1x1xf32>
    %6 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%2, %expanded : tensor<2x4x1x2xf32>, tensor<4x1x1xf32>) outs(%0 : tensor<2x4x1x2xf32>) {
    ^bb0(%in: f32, %in_30: f32, %out: f32):
      %32 = arith.subf %in, %in_30 : f32
      linalg.yield %32 : f32
    } -> tensor<2x4x1x2xf32>
    %7 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%6, %expanded_18 : tensor<2x4x1x2xf32>, tensor<4x1x1xf32>) outs(%0 : tensor<2x4x1x2xf32>) {
    ^bb0(%in: f32, %in_30: f32, %out: f32):
      %32 = arith.mulf %in, %in_30 : f32
      linalg.yield %32 : f32
    } -> tensor<2x4x1x2xf32>
    %expanded_19 = tensor.expand_shape %cst_13 [[0, 1, 2]] output_shape [4, 1, 1] : tensor<4xf32> into tensor<4x1x1xf32>
    %8 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%7, %expanded_19 : tensor<2x4x1x2xf32>, tensor<4x1x1xf32>) outs(%0 : tensor<2x4x1x2xf32>) {
    ^bb0(%in: f32, %in_30: f32, %out: f32):
      %32 = arith.mulf %in, %in_30 : f32
      linalg.yield %32 : f32
    } -> tensor<2x4x1x2xf32>
    %expanded_20 = tensor.expand_shape %cst_12 [[0, 1, 2]] output_shape [4, 1, 1] : tensor<4xf32> into tensor<4x1x1xf32>
    %9 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%8, %expanded_20 : tensor<2x4x1x2xf32>, tensor<4x1x1xf32>) outs(%0 : tensor<2x4x1x2xf32>) {
    ^bb0(%in: f32, %in_30: f32, %out: f32):
      %32 = arith.addf %in, %in_30 : f32
      linalg.yield %32 : f32
    } -> tensor<2x4x1x2xf32>
    %10 = tensor.empty() : tensor<2x6x1x2xf32>
    %broadcasted = linalg.broadcast ins(%cst_10 : tensor<6xf32>) outs(%10 : tensor<2x6x1x2xf32>) dimensions = [0, 2, 3] 
    %expanded_21 = tensor.expand_shape %9 [[0], [1, 2], [3], [4]] output_shape [2, 2, 2, 1, 2] : tensor<2x4x1x2xf32> into tensor<2x2x2x1x2xf32>
    %expanded_22 = tensor.expand_shape %cst_11 [[0, 1], [2], [3], [4]] output_shape [2, 3, 2, 1, 1] : tensor<6x2x1x1xf32> into tensor<2x3x2x1x1xf32>
    %expanded_23 = tensor.expand_shape %broadcasted [[0], [1, 2], [3], [4]] output_shape [2, 2, 3, 1, 2] : tensor<2x6x1x2xf32> into tensor<2x2x3x1x2xf32>
    %11 = linalg.conv_2d_ngchw_gfchw {dilations = dense<1> : vector<2xi64>, strides = dense<1> : vector<2xi64>} ins(%expanded_21, %expanded_22 : tensor<2x2x2x1x2xf32>, tensor<2x3x2x1x1xf32>) outs(%expanded_23 : tensor<2x2x3x1x2xf32>) -> tensor<2x2x3x1x2xf32>
    %collapsed_24 = tensor.collapse_shape %11 [[0], [1, 2], [3], [4]] : tensor<2x2x3x1x2xf32> into tensor<2x6x1x2xf32>
    %12 = tensor.empty() : tensor<6xf32>
    %13 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%cst_8 : tensor<6xf32>) outs(%12 : tensor<6xf32>) {
    ^bb0(%in: f32, %out: f32):
      %32 = arith.truncf %cst_14 : f64 to f32
      %33 = arith.addf %in, %32 : f32
      linalg.yield %33 : f32
    } -> tensor<6xf32>
    %14 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%13 : tensor<6xf32>) outs(%12 : tensor<6xf32>) {
    ^bb0(%in: f32, %out: f32):
      %32 = math.rsqrt %in : f32
      linalg.yield %32 : f32
    } -> tensor<6xf32>
    %expanded_25 = tensor.expand_shape %cst_9 [[0, 1, 2]] output_shape [6, 1, 1] : tensor<6xf32> into tensor<6x1x1xf32>
    %expanded_26 = tensor.expand_shape %14 [[0, 1, 2]] output_shape [6, 1, 1] : tensor<6xf32> into tensor<6x1x1xf32>
    %15 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%collapsed_24, %expanded_25 : tensor<2x6x1x2xf32>, tensor<6x1x1xf32>) outs(%10 : tensor<2x6x1x2xf32>) {
    ^bb0(%in: f32, %in_30: f32, %out: f32):
      %32 = arith.subf %in, %in_30 : f32
      linalg.yield %32 : f32
    } -> tensor<2x6x1x2xf32>
    %16 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%15, %expanded_26 : tensor<2x6x1x2xf32>, tensor<6x1x1xf32>) outs(%10 : tensor<2x6x1x2xf32>) {
    ^bb0(%in: f32, %in_30: f32, %out: f32):
      %32 = arith.mulf %in, %in_30 : f32
      linalg.yield %32 : f32
    } -> tensor<2x6x1x2xf32>
    %expanded_27 = tensor.expand_shape %cst_7 [[0, 1, 2]] output_shape [6, 1, 1] : tensor<6xf32> into tensor<6x1x1xf32>
    %17 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%16, %expanded_27 : tensor<2x6x1x2xf32>, tensor<6x1x1xf32>) outs(%10 : tensor<2x6x1x2xf32>) {
    ^bb0(%in: f32, %in_30: f32, %out: f32):
      %32 = arith.mulf %in, %in_30 : f32
      linalg.yield %32 : f32
    } -> tensor<2x6x1x2xf32>
    %expanded_28 = tensor.expand_shape %cst_6 [[0, 1, 2]] output_shape [6, 1, 1] : tensor<6xf32> into tensor<6x1x1xf32>
    %18 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%17, %expanded_28 : tensor<2x6x1x2xf32>, tensor<6x1x1xf32>) outs(%10 : tensor<2x6x1x2xf32>) {
    ^bb0(%in: f32, %in_30: f32, %out: f32):
      %32 = arith.addf %in, %in_30 : f32
      linalg.yield %32 : f32
    } -> tensor<2x6x1x2xf32>
    %collapsed_29 = tensor.collapse_shape %18 [[0], [1, 2, 3]] : tensor<2x6x1x2xf32> into tensor<2x12xf32>
    %19 = tensor.empty() : tensor<12x5xf32>
    %transposed = linalg.transpose ins(%cst_5 : tensor<5x12xf32>) outs(%19 : tensor<12x5xf32>) permutation = [1, 0] 
    %20 = tensor.empty() : tensor<2x5xf32>
    %21 = linalg.fill ins(%cst : f32) outs(%20 : tensor<2x5xf32>) -> tensor<2x5xf32>
    %22 = linalg.matmul ins(%collapsed_29, %transposed : tensor<2x12xf32>, tensor<12x5xf32>) outs(%21 : tensor<2x5xf32>) -> tensor<2x5xf32>
    %23 = linalg.generic {indexing_maps = [#map3, #map4], iterator_types = ["parallel", "parallel"]} ins(%cst_4 : tensor<5xf32>) outs(%20 : tensor<2x5xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<2x5xf32>
    %24 = linalg.generic {indexing_maps = [#map4, #map4, #map4], iterator_types = ["parallel", "parallel"]} ins(%22, %23 : tensor<2x5xf32>, tensor<2x5xf32>) outs(%20 : tensor<2x5xf32>) {
    ^bb0(%in: f32, %in_30: f32, %out: f32):
      %32 = arith.addf %in, %in_30 : f32
      linalg.yield %32 : f32
    } -> tensor<2x5xf32>
    %25 = tensor.empty() : tensor<5xf32>
    %26 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%cst_2 : tensor<5xf32>) outs(%25 : tensor<5xf32>) {
    ^bb0(%in: f32, %out: f32):
      %32 = arith.truncf %cst_14 : f64 to f32
      %33 = arith.addf %in, %32 : f32
      linalg.yield %33 : f32
    } -> tensor<5xf32>
    %27 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%26 : tensor<5xf32>) outs(%25 : tensor<5xf32>) {
    ^bb0(%in: f32, %out: f32):
      %32 = math.rsqrt %in : f32
      linalg.yield %32 : f32
    } -> tensor<5xf32>
    %28 = linalg.generic {indexing_maps = [#map4, #map3, #map4], iterator_types = ["parallel", "parallel"]} ins(%24, %cst_3 : tensor<2x5xf32>, tensor<5xf32>) outs(%20 : tensor<2x5xf32>) {
    ^bb0(%in: f32, %in_30: f32, %out: f32):
      %32 = arith.subf %in, %in_30 : f32
      linalg.yield %32 : f32
    } -> tensor<2x5xf32>
    %29 = linalg.generic {indexing_maps = [#map4, #map3, #map4], iterator_types = ["parallel", "parallel"]} ins(%28, %27 : tensor<2x5xf32>, tensor<5xf32>) outs(%20 : tensor<2x5xf32>) {
    ^bb0(%in: f32, %in_30: f32, %out: f32):
      %32 = arith.mulf %in, %in_30 : f32
      linalg.yield %32 : f32
    } -> tensor<2x5xf32>
    %30 = linalg.generic {indexing_maps = [#map4, #map3, #map4], iterator_types = ["parallel", "parallel"]} ins(%29, %cst_1 : tensor<2x5xf32>, tensor<5xf32>) outs(%20 : tensor<2x5xf32>) {
    ^bb0(%in: f32, %in_30: f32, %out: f32):
      %32 = arith.mulf %in, %in_30 : f32
      linalg.yield %32 : f32
    } -> tensor<2x5xf32>
    %31 = linalg.generic {indexing_maps = [#map4, #map3, #map4], iterator_types = ["parallel", "parallel"]} ins(%30, %cst_0 : tensor<2x5xf32>, tensor<5xf32>) outs(%20 : tensor<2x5xf32>) {
    ^bb0(%in: f32, %in_30: f32, %out: f32):
      %32 = arith.addf %in, %in_30 : f32
      linalg.yield %32 : f32
    } -> tensor<2x5xf32>
    return %31 : tensor<2x5xf32>
  }
}

{-#
  dialect_resources: {
    builtin: {
      torch_tensor_5_torch.float32_4: "0x040000008E77733FDB2B363F9D007ABFE9618FBEA582EB3E",
      torch_tensor_5_torch.float32_3: "0x0400000025965CBFC52ACA3E074ABEBD8B62E33E77963B3F",
      torch_tensor_5_torch.float32_2: "0x04000000E397653F90A91C3F7C342C3F5ECB763F402A5A3F",
      torch_tensor_5_torch.float32_1: "0x04000000282028BFF6542C3DD02D64BF0E9A19BF508476BF",
      torch_tensor_5_torch.float32: "0x04000000AB9A40BF222E323FE9581D3FB0840D3EAF163EBE",
      torch_tensor_5_12_torch.float32: "0x04000000EEA5D7BEBE3422BFB22D313E77B475BFD46A283F8E987DBF8A15B63E0883EBBEB4D6F03EFAA36C3F6EA300BF60F81B3E7B803C3ECFF8133E3FC80DBFB8CE673F0F93D8BD7A5C313F4C44CC3EB06CCFBE1CAA203FCCF453BEF51F433F6472263ED172433F0027C53E0FA9E63EE2962D3BCB83693F2B72933EE2F11BBEAFE4593E4F2C76BFF92FCBBE8804A43EE5F5D6BE13B2713EB7E111BE25A33ABF148FCEBEC3490F3E801B3A3ED637183EADE09C3EF6C09B3E7E740CBE28084B3FDC9D87BE405903BE2EAA483F75C51C3F2BC8D03E10AF4CBF6DC6563F1262DB3EE0687F3F837B33BF057B3C3FBACD2CBF7EAA6C3E",
      torch_tensor_6_torch.float32_4: "0x04000000DA67DEBE997542BFA0C0D0BE1F3643BF9E62BABEE2962FBE",
      torch_tensor_6_torch.float32_3: "0x040000007FF2733F996780BD081A743F3FB9563E8301F53E94EF6BBF",
      torch_tensor_6_torch.float32_2: "0x040000009DB8493F2EF3763FDEC6283FB46D553FC1DE103F9CB05B3F",
      torch_tensor_6_torch.float32_1: "0x040000000F285FBF6917C53E5866083EBD3DF0BEB4723E3D08E74FBF",
      torch_tensor_6_torch.float32: "0x040000008F591BBFE96C86BE3A59243FBE484EBF1D072D3F31CC4EBF",
      torch_tensor_6_2_1_1_torch.float32: "0x04000000230C7A3FC8C04BBF1B0E15BFD7682DBF6EC89C3E20A1FCBEB7FD89BDA6DA02BF8A9B2EBFE97C47BFDD14A03E164039BF",
      torch_tensor_4_torch.float32_3: "0x0400000029DD8FBE64F500BED55FCA3E212A61BF",
      torch_tensor_4_torch.float32_2: "0x040000007192653E177B6F3EF332633F1A2FBA3E",
      torch_tensor_4_torch.float32_1: "0x04000000F55F283F138E2E3F35FC483F1824383F",
      torch_tensor_4_torch.float32: "0x04000000E5C4AA3EB2BBAE3EBD4814BF5FFD3DBF",
      torch_tensor_4_1_3_3_torch.float32: "0x04000000ABF0C73D9A5ADC3E9B75523E6ED7B73DDF5A1CBE4465953E8DA4FFBD7996483F35656D3F37B66EBEFC5C153F0AB56C3DF25A0B3ECDE7593F29A15BBFCA6353BFEFA575BF264D2A3F906A0E3F3B723D3F770D753F502B193FD1C79DBD85A10F3F897143BF75478F3E669A36BFA5AB633F40FB323DB9C52EBE5518F1BE5C680C3FB69BB3BD19270C3E2F6176BFE1EA703E"
    }
  }
#-}
