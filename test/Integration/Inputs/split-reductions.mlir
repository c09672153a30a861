// Reorders each reduction over the rows of a matrix into 8 interleaved ones.
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op) {
    %reductions = transform.structured.match ops{["linalg.generic"]}
        attributes {iterator_types = [#linalg.iterator_type<reduction>,
                                      #linalg.iterator_type<parallel>]}
        in %root : (!transform.any_op) -> !transform.any_op
    %count = transform.num_associations %reductions
        : (!transform.any_op) -> !transform.param<i64>
    %zero = transform.param.constant 0 : i64 -> !transform.param<i64>
    transform.match.param.cmpi gt %count, %zero : !transform.param<i64>

    %fill, %partial, %merge, %loop =
        transform.structured.tile_reduction_using_for %reductions
        by tile_sizes = [8, 0] : (!transform.any_op)
        -> (!transform.any_op, !transform.any_op, !transform.any_op, !transform.any_op)
    transform.yield
  }
}
