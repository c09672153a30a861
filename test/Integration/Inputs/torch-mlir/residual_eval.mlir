// Written by export.py, with torch-mlir 20261001 and PyTorch 2.16.0.
#map = affine_map<(d0) -> (d0)>
#map1 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>
#map2 = affine_map<(d0, d1, d2, d3) -> (d1, 0, 0)>
module {
  func.func @main(%arg0: tensor<2x4x5x7xf32>) -> tensor<2x4x5x7xf32> {
    %cst = arith.constant 0.000000e+00 : f32
    %cst_0 = arith.constant dense_resource<torch_tensor_4_torch.float32_7> : tensor<4xf32>
    %cst_1 = arith.constant dense_resource<torch_tensor_4_torch.float32_6> : tensor<4xf32>
    %cst_2 = arith.constant dense_resource<torch_tensor_4_torch.float32_5> : tensor<4xf32>
    %cst_3 = arith.constant dense_resource<torch_tensor_4_torch.float32_4> : tensor<4xf32>
    %cst_4 = arith.constant dense_resource<torch_tensor_4_4_3_3_torch.float32_1> : tensor<4x4x3x3xf32>
    %cst_5 = arith.constant dense_resource<torch_tensor_4_torch.float32_3> : tensor<4xf32>
    %cst_6 = arith.constant dense_resource<torch_tensor_4_torch.float32_2> : tensor<4xf32>
    %cst_7 = arith.constant 1.000000e-05 : f64
    %cst_8 = arith.constant dense_resource<torch_tensor_4_torch.float32_1> : tensor<4xf32>
    %cst_9 = arith.constant dense_resource<torch_tensor_4_torch.float32> : tensor<4xf32>
    %cst_10 = arith.constant dense_resource<torch_tensor_4_4_3_3_torch.float32> : tensor<4x4x3x3xf32>
    %padded = tensor.pad %arg0 low[0, 0, 1, 1] high[0, 0, 1, 1] {
    ^bb0(%arg1: index, %arg2: index, %arg3: index, %arg4: index):
      tensor.yield %cst : f32
    } : tensor<2x4x5x7xf32> to tensor<2x4x7x9xf32>
    %0 = tensor.empty() : tensor<2x4x5x7xf32>
    %1 = linalg.fill ins(%cst : f32) outs(%0 : tensor<2x4x5x7xf32>) -> tensor<2x4x5x7xf32>
    %2 = linalg.conv_2d_nchw_fchw {dilations = dense<1> : vector<2xi64>, strides = dense<1> : vector<2xi64>} ins(%padded, %cst_10 : tensor<2x4x7x9xf32>, tensor<4x4x3x3xf32>) outs(%1 : tensor<2x4x5x7xf32>) -> tensor<2x4x5x7xf32>
    %3 = tensor.empty() : tensor<4xf32>
    %4 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%cst_8 : tensor<4xf32>) outs(%3 : tensor<4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %20 = arith.truncf %cst_7 : f64 to f32
      %21 = arith.addf %in, %20 : f32
      linalg.yield %21 : f32
    } -> tensor<4xf32>
    %5 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%4 : tensor<4xf32>) outs(%3 : tensor<4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %20 = math.rsqrt %in : f32
      linalg.yield %20 : f32
    } -> tensor<4xf32>
    %expanded = tensor.expand_shape %cst_9 [[0, 1, 2]] output_shape [4, 1, 1] : tensor<4xf32> into tensor<4x1x1xf32>
    %expanded_11 = tensor.expand_shape %5 [[0, 1, 2]] output_shape [4, 1, 1] : tensor<4xf32> into tensor<4x1x1xf32>
    %6 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%2, %expanded : tensor<2x4x5x7xf32>, tensor<4x1x1xf32>) outs(%0 : tensor<2x4x5x7xf32>) {
    ^bb0(%in: f32, %in_19: f32, %out: f32):
      %20 = arith.subf %in, %in_19 : f32
      linalg.yield %20 : f32
    } -> tensor<2x4x5x7xf32>
    %7 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%6, %expanded_11 : tensor<2x4x5x7xf32>, tensor<4x1x1xf32>) outs(%0 : tensor<2x4x5x7xf32>) {
    ^bb0(%in: f32, %in_19: f32, %out: f32):
      %20 = arith.mulf %in, %in_19 : f32
      linalg.yield %20 : f32
    } -> tensor<2x4x5x7xf32>
    %expanded_12 = tensor.expand_shape %cst_6 [[0, 1, 2]] output_shape [4, 1, 1] : tensor<4xf32> into tensor<4x1x1xf32>
    %8 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%7, %expanded_12 : tensor<2x4x5x7xf32>, tensor<4x1x1xf32>) outs(%0 : tensor<2x4x5x7xf32>) {
    ^bb0(%in: f32, %in_19: f32, %out: f32):
      %20 = arith.mulf %in, %in_19 : f32
      linalg.yield %20 : f32
    } -> tensor<2x4x5x7xf32>
    %expanded_13 = tensor.expand_shape %cst_5 [[0, 1, 2]] output_shape [4, 1, 1] : tensor<4xf32> into tensor<4x1x1xf32>
    %9 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%8, %expanded_13 : tensor<2x4x5x7xf32>, tensor<4x1x1xf32>) outs(%0 : tensor<2x4x5x7xf32>) {
    ^bb0(%in: f32, %in_19: f32, %out: f32):
      %20 = arith.addf %in, %in_19 : f32
      linalg.yield %20 : f32
    } -> tensor<2x4x5x7xf32>
    %10 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%9 : tensor<2x4x5x7xf32>) outs(%0 : tensor<2x4x5x7xf32>) {
    ^bb0(%in: f32, %out: f32):
      %20 = arith.cmpf ugt, %in, %cst : f32
      %21 = arith.select %20, %in, %cst : f32
      linalg.yield %21 : f32
    } -> tensor<2x4x5x7xf32>
    %padded_14 = tensor.pad %10 low[0, 0, 1, 1] high[0, 0, 1, 1] {
    ^bb0(%arg1: index, %arg2: index, %arg3: index, %arg4: index):
      tensor.yield %cst : f32
    } : tensor<2x4x5x7xf32> to tensor<2x4x7x9xf32>
    %11 = linalg.conv_2d_nchw_fchw {dilations = dense<1> : vector<2xi64>, strides = dense<1> : vector<2xi64>} ins(%padded_14, %cst_4 : tensor<2x4x7x9xf32>, tensor<4x4x3x3xf32>) outs(%1 : tensor<2x4x5x7xf32>) -> tensor<2x4x5x7xf32>
    %12 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%cst_2 : tensor<4xf32>) outs(%3 : tensor<4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %20 = arith.truncf %cst_7 : f64 to f32
      %21 = arith.addf %in, %20 : f32
      linalg.yield %21 : f32
    } -> tensor<4xf32>
    %13 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%12 : tensor<4xf32>) outs(%3 : tensor<4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %20 = math.rsqrt %in : f32
      linalg.yield %20 : f32
    } -> tensor<4xf32>
    %expanded_15 = tensor.expand_shape %cst_3 [[0, 1, 2]] output_shape [4, 1, 1] : tensor<4xf32> into tensor<4x1x1xf32>
    %expanded_16 = tensor.expand_shape %13 [[0, 1, 2]] output_shape [4, 1, 1] : tensor<4xf32> into tensor<4x1x1xf32>
    %14 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%11, %expanded_15 : tensor<2x4x5x7xf32>, tensor<4x1x1xf32>) outs(%0 : tensor<2x4x5x7xf32>) {
    ^bb0(%in: f32, %in_19: f32, %out: f32):
      %20 = arith.subf %in, %in_19 : f32
      linalg.yield %20 : f32
    } -> tensor<2x4x5x7xf32>
    %15 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%14, %expanded_16 : tensor<2x4x5x7xf32>, tensor<4x1x1xf32>) outs(%0 : tensor<2x4x5x7xf32>) {
    ^bb0(%in: f32, %in_19: f32, %out: f32):
      %20 = arith.mulf %in, %in_19 : f32
      linalg.yield %20 : f32
    } -> tensor<2x4x5x7xf32>
    %expanded_17 = tensor.expand_shape %cst_1 [[0, 1, 2]] output_shape [4, 1, 1] : tensor<4xf32> into tensor<4x1x1xf32>
    %16 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%15, %expanded_17 : tensor<2x4x5x7xf32>, tensor<4x1x1xf32>) outs(%0 : tensor<2x4x5x7xf32>) {
    ^bb0(%in: f32, %in_19: f32, %out: f32):
      %20 = arith.mulf %in, %in_19 : f32
      linalg.yield %20 : f32
    } -> tensor<2x4x5x7xf32>
    %expanded_18 = tensor.expand_shape %cst_0 [[0, 1, 2]] output_shape [4, 1, 1] : tensor<4xf32> into tensor<4x1x1xf32>
    %17 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%16, %expanded_18 : tensor<2x4x5x7xf32>, tensor<4x1x1xf32>) outs(%0 : tensor<2x4x5x7xf32>) {
    ^bb0(%in: f32, %in_19: f32, %out: f32):
      %20 = arith.addf %in, %in_19 : f32
      linalg.yield %20 : f32
    } -> tensor<2x4x5x7xf32>
    %18 = linalg.generic {indexing_maps = [#map1, #map1, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%arg0, %17 : tensor<2x4x5x7xf32>, tensor<2x4x5x7xf32>) outs(%0 : tensor<2x4x5x7xf32>) {
    ^bb0(%in: f32, %in_19: f32, %out: f32):
      %20 = arith.addf %in, %in_19 : f32
      linalg.yield %20 : f32
    } -> tensor<2x4x5x7xf32>
    %19 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%18 : tensor<2x4x5x7xf32>) outs(%0 : tensor<2x4x5x7xf32>) {
    ^bb0(%in: f32, %out: f32):
      %20 = arith.cmpf ugt, %in, %cst : f32
      %21 = arith.select %20, %in, %cst : f32
      linalg.yield %21 : f32
    } -> tensor<2x4x5x7xf32>
    return %19 : tensor<2x4x5x7xf32>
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
