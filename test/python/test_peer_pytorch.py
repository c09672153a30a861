"""`BatchNorm` against PyTorch's own modules."""

import pytest
import torch
from norm_mlir import BatchNorm

MODULES = {2: torch.nn.BatchNorm1d, 4: torch.nn.BatchNorm2d, 5: torch.nn.BatchNorm3d}
STATE = ["weight", "bias", "running_mean", "running_var"]


def make_pair(rank, **options):
    torch.manual_seed(0)
    theirs, ours = MODULES[rank](3, **options), BatchNorm(3, **options)
    theirs.requires_grad_(False)
    for parameter in theirs.parameters():
        parameter.normal_()
    for name, value in theirs.state_dict().items():
        setattr(ours, name, value.clone())
    return theirs, ours


def step(theirs, ours, x, mode):
    expected = theirs.train(mode == "train")(x)
    y = ours(x, mode=mode)
    torch.testing.assert_close(y, expected, check_stride=x.numel() > 0)
    for name in STATE:
        torch.testing.assert_close(getattr(ours, name), getattr(theirs, name))
    assert ours.num_batches_tracked == (theirs.num_batches_tracked or 0)


@pytest.mark.parametrize("shape", [(7, 3), (4, 3, 5, 2), (2, 3, 2, 3, 4)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"momentum": 0.35, "eps": 0.1},
        {"momentum": None},
        {"affine": False},
        {"bias": False},
        {"track_running_stats": False},
        {"dtype": torch.float64},
    ],
    ids=str,
)
def test_steps(options, shape):
    theirs, ours = make_pair(len(shape), **options)
    for i, mode in enumerate(["eval", "train", "train", "eval", "train", "eval"]):
        x = torch.randn(shape, dtype=options.get("dtype")) * (i + 1) + i
        step(theirs, ours, x, mode)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_channels_last_and_mixed_precision(dtype):
    theirs, ours = make_pair(4)
    for mode in ["train", "train", "eval"]:
        x = torch.randn(4, 3, 5, 2).to(dtype, memory_format=torch.channels_last)
        step(theirs, ours, x, mode)


def test_options_that_change_between_steps():
    theirs, ours = make_pair(2)
    for name, value in [
        ("momentum", 0.5),
        ("momentum", None),
        ("track_running_stats", False),
        ("track_running_stats", True),
        ("eps", 0.3),
    ]:
        setattr(theirs, name, value)
        setattr(ours, name, value)
        for mode in ["train", "eval"]:
            step(theirs, ours, torch.randn(7, 3), mode)


@pytest.mark.parametrize("tracks", [True, False])
def test_assigning_track_running_stats_keeps_the_arrays(tracks):
    theirs, ours = make_pair(2, track_running_stats=tracks)
    theirs.track_running_stats = ours.track_running_stats = not tracks
    for mode in ["train", "eval"]:
        step(theirs, ours, torch.randn(7, 3), mode)


def test_an_empty_batch_is_counted():
    theirs, ours = make_pair(2, momentum=None)
    for size in [7, 0, 7]:
        step(theirs, ours, torch.randn(size, 3), "train")


@pytest.mark.parametrize(
    "size, eps, message",
    [(1, 1e-5, "more than 1 value per channel"), (7, 0.0, "eps.*positive")],
)
def test_refusals(size, eps, message):
    x = torch.randn(size, 3)
    for tracks, mode in [(True, "train"), (False, "eval")]:
        theirs, ours = make_pair(2, eps=eps, track_running_stats=tracks)
        with pytest.raises(ValueError, match=message):
            theirs.train(mode == "train")(x)
        with pytest.raises(ValueError, match=message):
            ours(x, mode=mode)
    step(*make_pair(2, eps=eps), x, "eval")


def test_saved_statistics_are_atens():
    torch.manual_seed(0)
    x = torch.randn(4, 3, 5, 2)
    layer = BatchNorm(3, convention="cudnn")
    ours = layer(x), layer.saved_mean, layer.saved_inv_std
    theirs = torch.native_batch_norm(x, None, None, None, None, True, 0.1, 1e-5)
    torch.testing.assert_close(ours, theirs)
