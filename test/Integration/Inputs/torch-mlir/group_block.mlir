// Written by export.py, with torch-mlir 20261001 and PyTorch 2.16.0.
#map = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>
#map1 = affine_map<(d0, d1, d2, d3) -> (d0, d1, 0, 0)>
#map2 = affine_map<(d0, d1, d2, d3) -> (d0, d1, 0, d3)>
#map3 = affine_map<(d0, d1, d2, d3) -> (0, d1, d2, d3)>
#map4 = affine_map<(d0, d1) -> (d0, d1)>
module {
  func.func @main(%arg0: tensor<3x6x5x7xf32>) -> tensor<3x4x5x7xf32> {
    %c1_i64 = arith.constant 1 : i64
    %c3_i64 = arith.constant 3 : i64
    %c2_i64 = arith.constant 2 : i64
    %cst = arith.constant 0.000000e+00 : f64
    %cst_0 = arith.constant 0.000000e+00 : f32
    %c0_i64 = arith.constant 0 : i64
    %cst_1 = arith.constant 1.000000e+00 : f32
    %cst_2 = arith.constant dense_resource<torch_tensor_4_torch.float32> : tensor<4xf32>
    %cst_3 = arith.constant dense_resource<torch_tensor_4_6_3_3_torch.float32> : tensor<4x6x3x3xf32>
    %cst_4 = arith.constant dense_resource<torch_tensor_6_torch.float32_1> : tensor<6xf32>
    %cst_5 = arith.constant dense_resource<torch_tensor_6_torch.float32> : tensor<6xf32>
    %cst_6 = arith.constant 1.000000e-05 : f64
    %cst_7 = arith.constant 1.050000e+02 : f64
    %cst_8 = arith.constant 1.050000e+02 : f32
    %cst_9 = arith.constant dense_resource<torch_tensor_3_6_torch.int64> : tensor<3x6xi64>
    %cst_10 = arith.constant dense_resource<torch_tensor_3_6_torch.int64_1> : tensor<3x6xi64>
    %cst_11 = arith.constant dense_resource<torch_tensor_3_6_torch.int64_2> : tensor<3x6xi64>
    %cst_12 = arith.constant dense_resource<torch_tensor_3_6_torch.int64_3> : tensor<3x6xi64>
    %cst_13 = arith.constant dense_resource<torch_tensor_3_6_torch.int64_4> : tensor<3x6xi64>
    %cst_14 = arith.constant dense_resource<torch_tensor_3_6_torch.int64_5> : tensor<3x6xi64>
    %cst_15 = arith.constant dense_resource<torch_tensor_3_6_torch.int64_6> : tensor<3x6xi64>
    %cst_16 = arith.constant dense_resource<torch_tensor_3_6_torch.int64_7> : tensor<3x6xi64>
    %collapsed = tensor.collapse_shape %arg0 [[0], [1], [2, 3]] : tensor<3x6x5x7xf32> into tensor<3x6x35xf32>
    %expanded = tensor.expand_shape %collapsed [[0], [1, 2], [3]] output_shape [3, 2, 3, 35] : tensor<3x6x35xf32> into tensor<3x2x3x35xf32>
    %0 = tensor.empty() : tensor<3x2x3x35xf64>
    %1 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%expanded : tensor<3x2x3x35xf32>) outs(%0 : tensor<3x2x3x35xf64>) {
    ^bb0(%in: f32, %out: f64):
      %32 = arith.extf %in : f32 to f64
      linalg.yield %32 : f64
    } -> tensor<3x2x3x35xf64>
    %2 = tensor.empty() : tensor<3x2x1x1xf64>
    %3 = linalg.fill ins(%cst : f64) outs(%2 : tensor<3x2x1x1xf64>) -> tensor<3x2x1x1xf64>
    %4 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "parallel", "reduction", "reduction"]} ins(%1 : tensor<3x2x3x35xf64>) outs(%3 : tensor<3x2x1x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %32 = arith.addf %in, %out : f64
      linalg.yield %32 : f64
    } -> tensor<3x2x1x1xf64>
    %5 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%4 : tensor<3x2x1x1xf64>) outs(%2 : tensor<3x2x1x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %32 = arith.divf %in, %cst_7 : f64
      linalg.yield %32 : f64
    } -> tensor<3x2x1x1xf64>
    %6 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%1, %5 : tensor<3x2x3x35xf64>, tensor<3x2x1x1xf64>) outs(%0 : tensor<3x2x3x35xf64>) {
    ^bb0(%in: f64, %in_21: f64, %out: f64):
      %32 = arith.subf %in, %in_21 : f64
      linalg.yield %32 : f64
    } -> tensor<3x2x3x35xf64>
    %7 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%6, %6 : tensor<3x2x3x35xf64>, tensor<3x2x3x35xf64>) outs(%0 : tensor<3x2x3x35xf64>) {
    ^bb0(%in: f64, %in_21: f64, %out: f64):
      %32 = arith.mulf %in, %in_21 : f64
      linalg.yield %32 : f64
    } -> tensor<3x2x3x35xf64>
    %8 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "parallel", "reduction", "reduction"]} ins(%7 : tensor<3x2x3x35xf64>) outs(%3 : tensor<3x2x1x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %32 = arith.addf %in, %out : f64
      linalg.yield %32 : f64
    } -> tensor<3x2x1x1xf64>
    %9 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%8 : tensor<3x2x1x1xf64>) outs(%2 : tensor<3x2x1x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %32 = arith.divf %in, %cst_7 : f64
      linalg.yield %32 : f64
    } -> tensor<3x2x1x1xf64>
    %10 = tensor.empty() : tensor<3x2x1x1xf32>
    %11 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%9 : tensor<3x2x1x1xf64>) outs(%10 : tensor<3x2x1x1xf32>) {
    ^bb0(%in: f64, %out: f32):
      %32 = arith.truncf %in : f64 to f32
      linalg.yield %32 : f32
    } -> tensor<3x2x1x1xf32>
    %12 = linalg.fill ins(%cst_0 : f32) outs(%10 : tensor<3x2x1x1xf32>) -> tensor<3x2x1x1xf32>
    %13 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "parallel", "reduction", "reduction"]} ins(%expanded : tensor<3x2x3x35xf32>) outs(%12 : tensor<3x2x1x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %32 = arith.addf %in, %out : f32
      linalg.yield %32 : f32
    } -> tensor<3x2x1x1xf32>
    %14 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%13 : tensor<3x2x1x1xf32>) outs(%10 : tensor<3x2x1x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %32 = arith.divf %in, %cst_8 : f32
      linalg.yield %32 : f32
    } -> tensor<3x2x1x1xf32>
    %15 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%11 : tensor<3x2x1x1xf32>) outs(%10 : tensor<3x2x1x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %32 = arith.truncf %cst_6 : f64 to f32
      %33 = arith.addf %in, %32 : f32
      linalg.yield %33 : f32
    } -> tensor<3x2x1x1xf32>
    %16 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%15 : tensor<3x2x1x1xf32>) outs(%10 : tensor<3x2x1x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %32 = math.rsqrt %in : f32
      linalg.yield %32 : f32
    } -> tensor<3x2x1x1xf32>
    %expanded_17 = tensor.expand_shape %cst_5 [[0, 1, 2, 3]] output_shape [1, 2, 3, 1] : tensor<6xf32> into tensor<1x2x3x1xf32>
    %17 = tensor.empty() : tensor<3x2x3x1xf32>
    %18 = linalg.generic {indexing_maps = [#map2, #map3, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%16, %expanded_17 : tensor<3x2x1x1xf32>, tensor<1x2x3x1xf32>) outs(%17 : tensor<3x2x3x1xf32>) {
    ^bb0(%in: f32, %in_21: f32, %out: f32):
      %32 = arith.mulf %in, %in_21 : f32
      linalg.yield %32 : f32
    } -> tensor<3x2x3x1xf32>
    %19 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%14 : tensor<3x2x1x1xf32>) outs(%10 : tensor<3x2x1x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %32 = arith.negf %in : f32
      linalg.yield %32 : f32
    } -> tensor<3x2x1x1xf32>
    %20 = linalg.generic {indexing_maps = [#map2, #map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%19, %18 : tensor<3x2x1x1xf32>, tensor<3x2x3x1xf32>) outs(%17 : tensor<3x2x3x1xf32>) {
    ^bb0(%in: f32, %in_21: f32, %out: f32):
      %32 = arith.mulf %in, %in_21 : f32
      linalg.yield %32 : f32
    } -> tensor<3x2x3x1xf32>
    %expanded_18 = tensor.expand_shape %cst_4 [[0, 1, 2, 3]] output_shape [1, 2, 3, 1] : tensor<6xf32> into tensor<1x2x3x1xf32>
    %21 = linalg.generic {indexing_maps = [#map, #map3, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%20, %expanded_18 : tensor<3x2x3x1xf32>, tensor<1x2x3x1xf32>) outs(%17 : tensor<3x2x3x1xf32>) {
    ^bb0(%in: f32, %in_21: f32, %out: f32):
      %32 = arith.addf %in, %in_21 : f32
      linalg.yield %32 : f32
    } -> tensor<3x2x3x1xf32>
    %22 = tensor.empty() : tensor<3x6xf32>
    %23 = linalg.generic {indexing_maps = [#map4, #map4, #map4, #map4, #map4], iterator_types = ["parallel", "parallel"]} ins(%cst_9, %cst_10, %cst_11, %cst_12 : tensor<3x6xi64>, tensor<3x6xi64>, tensor<3x6xi64>, tensor<3x6xi64>) outs(%22 : tensor<3x6xf32>) {
    ^bb0(%in: i64, %in_21: i64, %in_22: i64, %in_23: i64, %out: f32):
      %32 = arith.cmpi slt, %in, %c0_i64 : i64
      %33 = arith.addi %in, %c3_i64 : i64
      %34 = arith.select %32, %33, %in : i64
      %35 = arith.index_cast %34 : i64 to index
      %36 = arith.cmpi slt, %in_21, %c0_i64 : i64
      %37 = arith.addi %in_21, %c2_i64 : i64
      %38 = arith.select %36, %37, %in_21 : i64
      %39 = arith.index_cast %38 : i64 to index
      %40 = arith.cmpi slt, %in_22, %c0_i64 : i64
      %41 = arith.addi %in_22, %c3_i64 : i64
      %42 = arith.select %40, %41, %in_22 : i64
      %43 = arith.index_cast %42 : i64 to index
      %44 = arith.cmpi slt, %in_23, %c0_i64 : i64
      %45 = arith.addi %in_23, %c1_i64 : i64
      %46 = arith.select %44, %45, %in_23 : i64
      %47 = arith.index_cast %46 : i64 to index
      %extracted = tensor.extract %18[%35, %39, %43, %47] : tensor<3x2x3x1xf32>
      linalg.yield %extracted : f32
    } -> tensor<3x6xf32>
    %24 = linalg.generic {indexing_maps = [#map4, #map4, #map4, #map4, #map4], iterator_types = ["parallel", "parallel"]} ins(%cst_13, %cst_14, %cst_15, %cst_16 : tensor<3x6xi64>, tensor<3x6xi64>, tensor<3x6xi64>, tensor<3x6xi64>) outs(%22 : tensor<3x6xf32>) {
    ^bb0(%in: i64, %in_21: i64, %in_22: i64, %in_23: i64, %out: f32):
      %32 = arith.cmpi slt, %in, %c0_i64 : i64
      %33 = arith.addi %in, %c3_i64 : i64
      %34 = arith.select %32, %33, %in : i64
      %35 = arith.index_cast %34 : i64 to index
      %36 = arith.cmpi slt, %in_21, %c0_i64 : i64
      %37 = arith.addi %in_21, %c2_i64 : i64
      %38 = arith.select %36, %37, %in_21 : i64
      %39 = arith.index_cast %38 : i64 to index
      %40 = arith.cmpi slt, %in_22, %c0_i64 : i64
      %41 = arith.addi %in_22, %c3_i64 : i64
      %42 = arith.select %40, %41, %in_22 : i64
      %43 = arith.index_cast %42 : i64 to index
      %44 = arith.cmpi slt, %in_23, %c0_i64 : i64
      %45 = arith.addi %in_23, %c1_i64 : i64
      %46 = arith.select %44, %45, %in_23 : i64
      %47 = arith.index_cast %46 : i64 to index
      %extracted = tensor.extract %21[%35, %39, %43, %47] : tensor<3x2x3x1xf32>
      linalg.yield %extracted : f32
    } -> tensor<3x6xf32>
    %expanded_19 = tensor.expand_shape %23 [[0], [1, 2, 3]] output_shape [3, 6, 1, 1] : tensor<3x6xf32> into tensor<3x6x1x1xf32>
    %expanded_20 = tensor.expand_shape %24 [[0], [1, 2, 3]] output_shape [3, 6, 1, 1] : tensor<3x6xf32> into tensor<3x6x1x1xf32>
    %25 = tensor.empty() : tensor<3x6x5x7xf32>
    %26 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%arg0, %expanded_19 : tensor<3x6x5x7xf32>, tensor<3x6x1x1xf32>) outs(%25 : tensor<3x6x5x7xf32>) {
    ^bb0(%in: f32, %in_21: f32, %out: f32):
      %32 = arith.mulf %in, %in_21 : f32
      linalg.yield %32 : f32
    } -> tensor<3x6x5x7xf32>
    %27 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%26, %expanded_20 : tensor<3x6x5x7xf32>, tensor<3x6x1x1xf32>) outs(%25 : tensor<3x6x5x7xf32>) {
    ^bb0(%in: f32, %in_21: f32, %out: f32):
      %32 = arith.addf %in, %in_21 : f32
      linalg.yield %32 : f32
    } -> tensor<3x6x5x7xf32>
    %28 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%27 : tensor<3x6x5x7xf32>) outs(%25 : tensor<3x6x5x7xf32>) {
    ^bb0(%in: f32, %out: f32):
      %32 = arith.negf %in : f32
      %33 = math.exp %32 : f32
      %34 = arith.addf %33, %cst_1 : f32
      %35 = arith.divf %cst_1, %34 : f32
      linalg.yield %35 : f32
    } -> tensor<3x6x5x7xf32>
    %29 = linalg.generic {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%27, %28 : tensor<3x6x5x7xf32>, tensor<3x6x5x7xf32>) outs(%25 : tensor<3x6x5x7xf32>) {
    ^bb0(%in: f32, %in_21: f32, %out: f32):
      %32 = arith.mulf %in, %in_21 : f32
      linalg.yield %32 : f32
    } -> tensor<3x6x5x7xf32>
    %padded = tensor.pad %29 low[0, 0, 1, 1] high[0, 0, 1, 1] {
    ^bb0(%arg1: index, %arg2: index, %arg3: index, %arg4: index):
      tensor.yield %cst_0 : f32
    } : tensor<3x6x5x7xf32> to tensor<3x6x7x9xf32>
    %30 = tensor.empty() : tensor<3x4x5x7xf32>
    %broadcasted = linalg.broadcast ins(%cst_2 : tensor<4xf32>) outs(%30 : tensor<3x4x5x7xf32>) dimensions = [0, 2, 3] 
    %31 = linalg.conv_2d_nchw_fchw {dilations = dense<1> : vector<2xi64>, strides = dense<1> : vector<2xi64>} ins(%padded, %cst_3 : tensor<3x6x7x9xf32>, tensor<4x6x3x3xf32>) outs(%broadcasted : tensor<3x4x5x7xf32>) -> tensor<3x4x5x7xf32>
    return %31 : tensor<3x4x5x7xf32>
  }
}

{-#
  dialect_resources: {
    builtin: {
      torch_tensor_4_torch.float32: "0x04000000C20D653F7765EC3EB9F6FBBEC6C812BF",
      torch_tensor_4_6_3_3_torch.float32: "0x04000000F25A0B3ECDE7593F29A15BBFCA6353BFEFA575BF264D2A3F906A0E3F3B723D3F770D753F502B193FD1C79DBD85A10F3F897143BF75478F3E669A36BFA5AB633F40FB323DB9C52EBE5518F1BE5C680C3FB69BB3BD19270C3E2F6176BFE1EA703E7192653E177B6F3EF332633F1A2FBA3E29DD8FBE64F500BED55FCA3E212A61BFE5C4AA3EB2BBAE3EBD4814BF5FFD3DBF5A00BDBE678F8BBE53C30F3EFB7CFBBD230C7A3FC8C04BBF1B0E15BFD7682DBF6EC89C3E20A1FCBEB7FD89BDA6DA02BF8A9B2EBFE97C47BFDD14A03E164039BF8F591BBFE96C86BE3A59243FBE484EBF1D072D3F31CC4EBF7FF2733F996780BD081A743F3FB9563E8301F53E94EF6BBFDA67DEBE997542BFA0C0D0BE1F3643BF9E62BABEE2962FBE0F285FBF6917C53E5866083EBD3DF0BEB4723E3D08E74FBFD6891B3EB6CC5B3F0FC9B9BEA06DAB3EFE843CBFE184DD3EEEA5D7BEBE3422BFB22D313E77B475BFD46A283F8E987DBF8A15B63E0883EBBEB4D6F03EFAA36C3F6EA300BF60F81B3E7B803C3ECFF8133E3FC80DBFB8CE673F0F93D8BD7A5C313F4C44CC3EB06CCFBE1CAA203FCCF453BEF51F433F6472263ED172433F0027C53E0FA9E63EE2962D3BCB83693F2B72933EE2F11BBEAFE4593E4F2C76BFF92FCBBE8804A43EE5F5D6BE13B2713EB7E111BE25A33ABF148FCEBEC3490F3E801B3A3ED637183EADE09C3EF6C09B3E7E740CBE28084B3FDC9D87BE405903BE2EAA483F75C51C3F2BC8D03E10AF4CBF6DC6563F1262DB3EE0687F3F837B33BF057B3C3FBACD2CBF7EAA6C3EAB9A40BF222E323FE9581D3FB0840D3EAF163EBE25965CBFC52ACA3E074ABEBD8B62E33E77963B3F8E77733FDB2B363F9D007ABFE9618FBEA582EB3E282028BFF6542C3DD02D64BF0E9A19BF508476BF8C5F163FBE590DBF215C9EBE792D5B3F0252D13ECFB26FBF35AD2BBFABC9783E062A1E3EEA3206BF4C515E3FFC66693EB4F3913DB922383E1CA5EB3E7E91C0BE7A7150BE5C8F14BF4FAB20BFC784633FCE4CF53EA8529CBC4F900BBFF989FBBE004A62BF945006BE95B8C0BE440EC93E3E5D7ABEFD0A24BF4F5D73BF75915DBFBDB2B73E61A8BDBD15D4953D80184B3FB50D7B3FE1F210BFF9FDA63E9E5BF2BE3B6D75BF354A043F6D4DB8BE7BAA6EBE9ADF343E2F7F293FD113843E11CC3E3F99E4E7BE9899183F53F420BF4FD4673FEDFCBF3EFAA811BF",
      torch_tensor_6_torch.float32_1: "0x040000008DA4FFBD7996483F35656D3F37B66EBEFC5C153F0AB56C3D",
      torch_tensor_6_torch.float32: "0x04000000ABF0C73D9A5ADC3E9B75523E6ED7B73DDF5A1CBE4465953E",
      torch_tensor_3_6_torch.int64: "0x08000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000010000000000000001000000000000000100000000000000010000000000000001000000000000000100000000000000020000000000000002000000000000000200000000000000020000000000000002000000000000000200000000000000",
      torch_tensor_3_6_torch.int64_1: "0x08000000000000000000000000000000000000000000000000000000010000000000000001000000000000000100000000000000000000000000000000000000000000000000000000000000010000000000000001000000000000000100000000000000000000000000000000000000000000000000000000000000010000000000000001000000000000000100000000000000",
      torch_tensor_3_6_torch.int64_2: "0x08000000000000000000000001000000000000000200000000000000000000000000000001000000000000000200000000000000000000000000000001000000000000000200000000000000000000000000000001000000000000000200000000000000000000000000000001000000000000000200000000000000000000000000000001000000000000000200000000000000",
      torch_tensor_3_6_torch.int64_3: "0x08000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000",
      torch_tensor_3_6_torch.int64_4: "0x08000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000010000000000000001000000000000000100000000000000010000000000000001000000000000000100000000000000020000000000000002000000000000000200000000000000020000000000000002000000000000000200000000000000",
      torch_tensor_3_6_torch.int64_5: "0x08000000000000000000000000000000000000000000000000000000010000000000000001000000000000000100000000000000000000000000000000000000000000000000000000000000010000000000000001000000000000000100000000000000000000000000000000000000000000000000000000000000010000000000000001000000000000000100000000000000",
      torch_tensor_3_6_torch.int64_6: "0x08000000000000000000000001000000000000000200000000000000000000000000000001000000000000000200000000000000000000000000000001000000000000000200000000000000000000000000000001000000000000000200000000000000000000000000000001000000000000000200000000000000000000000000000001000000000000000200000000000000",
      torch_tensor_3_6_torch.int64_7: "0x08000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000"
    }
  }
#-}
