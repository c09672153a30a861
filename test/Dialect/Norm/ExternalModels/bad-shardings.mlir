// RUN: norm-opt %s --pass-pipeline='builtin.module(func.func(shard-partition))' --verify-diagnostics

shard.grid @grid(shape = 2)
!x = tensor<4x6xf32>
!c = tensor<6xf32>

func.func @groups_do_not_divide(%x: !x) {
  %columns = shard.sharding @grid split_axes = [[], [0]] : !shard.sharding
  %0 = shard.shard %x to %columns : !x
  // expected-error @+1 {{cannot be sharded along axis 1, since devices would share a statistic; shard another axis}}
  %y:3 = norm.group_norm %0 groups(3) : !x
  return
}

func.func @scale_disagrees(%x: !x, %g: !c) {
  %rows = shard.sharding @grid split_axes = [[0]] : !shard.sharding
  %0 = shard.shard %x to %rows : !x
  %1 = shard.shard %g to %rows : !c
  // expected-error @+1 {{needs axis 0 of operand 1 sharded like axis 1 of the input; run --sharding-propagation first}}
  %y:4 = norm.batch_norm %0 scale(%1 : !c) : !x
  return
}

func.func @halo(%x: !x) {
  %rows = shard.sharding @grid split_axes = [[0]] halo_sizes = [1, 1] : !shard.sharding
  %0 = shard.shard %x to %rows : !x
  // expected-error @+1 {{would count the halo of operand 0 twice; shard it without one}}
  %y:4 = norm.batch_norm %0 : !x
  return
}

func.func @a_rest(%x: tensor<4x7xf32>) {
  %columns = shard.sharding @grid split_axes = [[], [0]] : !shard.sharding
  %0 = shard.shard %x to %columns : tensor<4x7xf32>
  // expected-error @+1 {{cannot share the 7 elements on axis 1 of the input evenly among 2 devices}}
  %y:3 = norm.layer_norm %0 : tensor<4x7xf32>
  return
}

func.func @offsets_are_lost(%x: !x) {
  %uneven = shard.sharding @grid split_axes = [[], [0]] sharded_dims_offsets = [0, 5, 6] : !shard.sharding
  %even = shard.sharding @grid split_axes = [[], [0]] : !shard.sharding
  %0 = shard.shard %x to %uneven : !x
  %1 = shard.shard %0 to %even annotate_for_users : !x
  // expected-error @+1 {{has an operand that cannot be resharded}}
  %y:3 = norm.layer_norm %1 : !x
  return
}
