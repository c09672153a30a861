"""Decodes an image with a VAE block whose rows are split unevenly over three ranks.

    .venv/bin/python examples/vae_ranks.py

A convolution needs one row from each neighbour, but a group norm needs the statistics
of the whole image. The script starts the ranks, which talk over Gloo on the loopback
interface, and compares their image with that of plain PyTorch on one rank. The weights
and the latent image are random.
"""

import copy
import itertools
import os
import sys
import tempfile
from typing import Any

try:
    import norm_mlir.torch
    import torch
    import torch.distributed as dist
    from torch import Tensor, nn
except ImportError as error:
    sys.exit(f"vae_ranks: {error}; run scripts/setup")

# How many rows of the latent image each rank holds.
ROWS = (5, 16, 11)
COLUMNS = 24
LATENT_CHANNELS, CHANNELS, GROUPS = 4, 64, 32
TOLERANCES = {torch.float32: 1e-4, torch.float64: 1e-12}


def convolve(inputs: int, outputs: int) -> Any:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


def make_stage(outputs: int) -> Any:
    norm = nn.GroupNorm(GROUPS, CHANNELS, eps=1e-6)
    nn.init.normal_(norm.weight, mean=1, std=0.2)
    nn.init.normal_(norm.bias, std=0.2)
    return nn.Sequential(norm, nn.SiLU(), convolve(CHANNELS, outputs))


def make_decoder() -> Any:
    return nn.ModuleDict(
        {
            "start": convolve(LATENT_CHANNELS, CHANNELS),
            "block": nn.Sequential(make_stage(CHANNELS), make_stage(CHANNELS)),
            "up": nn.Sequential(
                nn.Upsample(scale_factor=2), convolve(CHANNELS, CHANNELS)
            ),
            "end": make_stage(3),
        }
    )


def decode(decoder: Any, latent: Tensor) -> Tensor:
    x = decoder.start(latent)
    return decoder.end(decoder.up(x + decoder.block(x)))


def add_halo(layer: Any, inputs: tuple[Tensor]) -> Tensor:
    """Adds a row from each neighbour, or zeros at the edge of the image."""
    (x,) = inputs
    edges = x[:, :, :1].contiguous(), x[:, :, -1:].contiguous()
    above, below = halo = [torch.zeros_like(each) for each in edges]
    requests: list[Any] = []
    for step, edge, row in zip((-1, 1), edges, halo, strict=True):
        if 0 <= (neighbour := dist.get_rank() + step) < dist.get_world_size():
            requests += dist.isend(edge, neighbour), dist.irecv(row, neighbour)
    for each in requests:
        each.wait()
    return torch.cat([above, x, below], 2)


def split_rows(decoder: Any, process_group: Any) -> Any:
    """A copy that takes this rank's rows. Without a group, its norms see only those."""
    decoder = norm_mlir.torch.convert(copy.deepcopy(decoder))
    for layer in list(decoder.modules()):
        if isinstance(layer, nn.Conv2d):
            layer.padding = (0, 1)
            layer.register_forward_pre_hook(add_halo)
        elif isinstance(layer, nn.Sequential) and isinstance(layer[0], nn.GroupNorm):
            layer[0].process_group = process_group
            layer[0].activation = "silu"
            del layer[1]
    return decoder


def join_rows(piece: Tensor) -> Tensor:
    pieces = [None] * dist.get_world_size()
    dist.all_gather_object(pieces, piece)
    return torch.cat(pieces, 2)


def compare(dtype: Any) -> tuple[float, float]:
    """The largest errors, with the whole image's statistics and with each rank's."""
    torch.manual_seed(0)
    decoder = make_decoder().to(dtype)
    latent = torch.randn(1, LATENT_CHANNELS, sum(ROWS), COLUMNS, dtype=dtype)
    piece = latent.split(ROWS, 2)[dist.get_rank()]
    wanted = decode(decoder, latent)
    together, apart = (
        float((join_rows(decode(split_rows(decoder, g), piece)) - wanted).abs().max())
        for g in (dist.group.WORLD, None)
    )
    return together, apart


def run_rank(rank: int, store: str) -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=len(ROWS))
    errors = {dtype: compare(dtype) for dtype in TOLERANCES}
    dist.destroy_process_group()
    if rank != 0:
        return
    ends = itertools.pairwise([0, *itertools.accumulate(2 * n for n in ROWS)])
    shares = ", ".join(f"{begin} to {end - 1}" for begin, end in ends)
    print(f"an image of {2 * sum(ROWS)} x {2 * COLUMNS}, split into the rows {shares}")
    print("largest error  statistics of the image  statistics of each rank")
    for dtype, (together, apart) in errors.items():
        name = str(dtype).removeprefix("torch.")
        print(f"{name:13}  {together:23.1e}  {apart:23.1e}")
    if not all(errors[dtype][0] <= limit for dtype, limit in TOLERANCES.items()):
        sys.exit("vae_ranks: the ranks' image differs from that of one rank")


def main() -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run_rank, (f"{folder}/store",), nprocs=len(ROWS))


if __name__ == "__main__":
    main()
