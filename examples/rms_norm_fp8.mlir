// RMS norm quantized to 8-bit floats with a scale per row, as in front of a
// transformer's matrix product. The row's largest magnitude, the scale and the
// conversion are plain linalg, and join the norm's kernel.

!tokens = tensor<?x4096xbf16>
!wide = tensor<?x4096xf32>
!quantized = tensor<?x4096xf8E4M3FN>
!weights = tensor<4096xbf16>
!rows = tensor<?xf32>
#element = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>

func.func @main(%x: !tokens, %weight: !weights) -> (!quantized, !rows) {
  %wide = arith.extf %x : !tokens to !wide
  %y, %mean_square = norm.rms_norm %wide scale(%weight : !weights) : !wide

  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : !tokens
  %rows = tensor.empty(%n) : !rows
  // A floor keeps a row of zeros from being divided by zero.
  %floor = arith.constant 1.0e-12 : f32
  %floors = linalg.fill ins(%floor : f32) outs(%rows : !rows) -> !rows
  %amax = linalg.reduce ins(%y : !wide) outs(%floors : !rows) dimensions = [1]
      (%value: f32, %largest: f32) {
    %magnitude = math.absf %value : f32
    %result = arith.maximumf %largest, %magnitude : f32
    linalg.yield %result : f32
  }

  %high = arith.constant 448.0 : f32
  %low = arith.constant -448.0 : f32
  %scale = linalg.map ins(%amax : !rows) outs(%rows : !rows)
      (%value: f32, %unused: f32) {
    %result = arith.divf %value, %high : f32
    linalg.yield %result : f32
  }

  %one = arith.constant 1.0 : f32
  %empty = tensor.empty(%n) : !quantized
  %q = linalg.generic {indexing_maps = [#element, #row, #element],
                       iterator_types = ["parallel", "parallel"]}
      ins(%y, %scale : !wide, !rows) outs(%empty : !quantized) {
  ^bb0(%value: f32, %s: f32, %unused: f8E4M3FN):
    // This depends only on the row, so it is computed once for each.
    %inverse = arith.divf %one, %s : f32
    %scaled = arith.mulf %value, %inverse : f32
    %clamped = math.clampf %scaled to [%low, %high] : f32
    %result = arith.truncf %clamped : f32 to f8E4M3FN
    linalg.yield %result : f8E4M3FN
  } -> !quantized
  return %q, %scale : !quantized, !rows
}
