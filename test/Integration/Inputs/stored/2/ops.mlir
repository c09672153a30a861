// Version 2 of the dialect: `axes`, `over` on group, layer and RMS norm, and
// `norm.batch_invariant`.

!x = tensor<2x4x6xf16>
!c = tensor<4xf32>
!s = tensor<2x6xf32>
!groups = tensor<2x2xf32>

func.func @axes(%x: !x, %dy: !x, %m: !s, %v: !s, %g: !c, %b: !c) {
  %0:3 = norm.layer_norm %x axes([1]) scale(%g : !c) : !x
  %1:2 = norm.rms_norm %x axes([1]) bias(%b : !c) : !x
  %2:3 = norm.layer_norm_grad %dy, %x mean(%m : !s) variance(%v : !s) axes([1]) : !x
  %3:3 = norm.rms_norm_grad %dy, %x mean_square(%v : !s) axes([1]) scale(%g : !c) : !x
  %4:3 = norm.moments %x axes([1]) {norm.batch_invariant} : !x
  return
}

func.func @ranks(%x: !x, %dy: !x, %m: !s, %v: !s, %gm: !groups, %gv: !groups, %g: !c, %b: !c,
                 %ranks: !norm.communicator) {
  %0:3 = norm.group_norm %x groups(2) over %ranks bias(%b : !c) : !x
  %1:3 = norm.layer_norm %x over %ranks : !x
  %2:2 = norm.rms_norm %x axes([1]) scale(%g : !c) bias(%b : !c) over %ranks : !x
  %3:3 = norm.group_norm_grad %dy, %x groups(2) mean(%gm : !groups) variance(%gv : !groups) over %ranks : !x
  %4:3 = norm.layer_norm_grad %dy, %x mean(%m : !s) variance(%v : !s) axes([1]) over %ranks
      scale(%g : !c) epsilon(0.5) : !x
  %5:3 = norm.rms_norm_grad %dy, %x mean_square(%v : !s) axes([1]) over %ranks : !x
  return
}
