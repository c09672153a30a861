"""Records what another framework computes, for compare.py.

These frameworks need environments of their own, some as old as Python 3.9, so this
file imports only NumPy and the framework that it is asked for.
"""

from __future__ import annotations

import argparse
import importlib.metadata
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

Case = dict[str, Any]
# Takes x and a mode, and returns results by the layer's attribute names.
Step = Callable[[Any, str], dict[str, Any]]

IMAGES = (8, 6, 7, 5)
MODES = ("eval", "train", "train", "train", "eval")
RNG = np.random.default_rng(0)


def sample(shape: Any, mean: float = 1, std: float = 2, dtype: str = "float32") -> Any:
    return RNG.normal(mean, std, shape).astype(dtype)


def layer_case(
    build: Callable[..., Step],
    options: dict[str, Any],
    shape: tuple[int, ...] = IMAGES,
    size: tuple[int, ...] = (6,),
    modes: tuple[str, ...] = MODES,
    **data: Any,
) -> Case:
    """Runs the layer that `build` makes on one new batch for each of the `modes`."""
    scale, bias = sample(size, 1, 0.3), sample(size, 0, 0.3)
    step = build(scale, bias, **options)
    steps = []
    for mode in modes:
        x = sample(shape, **data)
        results = {name: np.array(a).tolist() for name, a in step(x, mode).items()}
        steps.append({"mode": mode, "x": x.tolist(), "results": results})
    return {
        "label": f"{build.__name__}({size}) {'/'.join(dict.fromkeys(modes))} on {shape}"
        f" {options | data}",
        "options": options,
        "dtype": x.dtype.name,
        "scale": scale.tolist(),
        "bias": bias.tolist(),
        "steps": steps,
    }


def chainer_cases() -> Iterator[Case]:
    import chainer

    def link(scale: Any, bias: Any, **options: Any) -> Step:
        layer = chainer.links.BatchNormalization(
            scale.shape, initial_gamma=scale, initial_beta=bias, **options
        )

        def step(x: Any, mode: str) -> dict[str, Any]:
            with chainer.using_config("train", mode != "eval"):
                y = layer(x, finetune=mode == "finetune").array
            return {
                "y": y,
                "avg_mean": layer.avg_mean,
                "avg_var": layer.avg_var,
                "N": layer.N,
            }

        return step

    yield layer_case(link, {})
    yield layer_case(link, {"decay": 0.3, "eps": 0.1}, (9, 6))
    yield layer_case(link, {}, modes=("train", *["finetune"] * 4, "eval"))
    yield layer_case(link, {}, size=IMAGES[1:])
    yield layer_case(link, {"axis": (0, 1, 2)}, size=IMAGES[3:])
    yield layer_case(link, {}, (1, 6))
    yield layer_case(link, {}, dtype="float16")
    yield layer_case(link, {}, mean=100, std=0.01, modes=("train",))


def megengine_cases() -> Iterator[Case]:
    import megengine as mge

    def results(y: Any, mean: Any, var: Any) -> dict[str, Any]:
        found = {"y": y, "running_mean": mean, "running_var": var}
        return {name: a.numpy() for name, a in found.items() if a is not None}

    def module(scale: Any, bias: Any, **options: Any) -> Step:
        layer = mge.module.BatchNorm2d(len(scale), **options)
        layer.weight[...] = scale.reshape(1, -1, 1, 1)
        layer.bias[...] = bias.reshape(1, -1, 1, 1)

        def step(x: Any, mode: str) -> dict[str, Any]:
            layer.train(mode == "train")
            with mge.amp.autocast(x.dtype == np.float16):
                y = layer(mge.Tensor(x))
            return results(y, layer.running_mean, layer.running_var)

        return step

    def sync(scale: Any, bias: Any, momentum: float = 0.9, **options: Any) -> Step:
        state = (np.zeros_like(scale), np.ones_like(scale), scale, bias)
        tensors = [mge.Tensor(a.reshape(1, -1, 1, 1), no_cache=True) for a in state]
        # Alone and in the additive mode, it takes only a number.
        if options.get("eps_mode") == "max":
            momentum = mge.Tensor(momentum)

        def step(x: Any, mode: str) -> dict[str, Any]:
            y = mge.functional.nn.sync_batch_norm(
                mge.Tensor(x), *tensors, mode == "train", momentum, **options
            )
            return results(y, *tensors[:2])

        return step

    yield layer_case(module, {})
    yield layer_case(module, {"momentum": 0.3, "eps": 0.1})
    yield layer_case(module, {"freeze": True})
    yield layer_case(module, {"track_running_stats": False})
    yield layer_case(module, {}, dtype="float16")
    yield layer_case(module, {}, (1, 6, 1, 1), modes=("train",))
    yield layer_case(module, {}, mean=100, std=0.01, modes=("train",))
    yield layer_case(sync, {"eps_mode": "ADDITIVE"})
    yield layer_case(sync, {"eps_mode": "max", "eps": 4, "momentum": 0.3})
    yield layer_case(sync, {"eps_mode": "max"}, (1, 6, 1, 1), modes=("train",))
    yield layer_case(sync, {"eps_mode": "max"}, mean=100, std=0.01, modes=("train",))


def theano_cases() -> Iterator[Case]:
    from theano.tensor.nnet import bn

    def functions(scale: Any, bias: Any, **options: Any) -> Step:
        running = {
            "running_mean": np.zeros_like(scale),
            "running_var": np.ones_like(scale),
        }

        def step(x: Any, mode: str) -> dict[str, Any]:
            if mode == "eval":
                shared = {k: options[k] for k in options.keys() & {"axes", "epsilon"}}
                state = (scale, bias, *running.values())
                return {"y": bn.batch_normalization_test(x, *state, **shared).eval()}
            outputs = bn.batch_normalization_train(x, scale, bias, **options, **running)
            y, mean, inv_std, new_mean, new_var = (a.eval() for a in outputs)
            running.update(running_mean=new_mean, running_var=new_var)
            return {"y": y, "saved_mean": mean, "saved_inv_std": inv_std, **running}

        return step

    yield layer_case(functions, {}, size=IMAGES[1:])
    yield layer_case(functions, {"axes": "spatial", "running_average_factor": 0.3})
    yield layer_case(functions, {"axes": (0, 2), "epsilon": 0.1}, size=(6, 5))
    yield layer_case(functions, {}, (1, 6), modes=("train",))


def keras_cases() -> Iterator[Case]:
    import keras

    def layers(scale: Any, bias: Any, **options: Any) -> Step:
        layer = keras.layers.BatchNormalization(
            gamma_initializer=lambda shape, dtype: scale,
            beta_initializer=lambda shape, dtype: bias,
            **options,
        )

        def step(x: Any, mode: str) -> dict[str, Any]:
            found = {
                "y": layer(x, training=mode == "train"),
                "moving_mean": layer.moving_mean,
                "moving_variance": layer.moving_variance,
            }
            return {name: keras.ops.convert_to_numpy(a) for name, a in found.items()}

        return step

    yield layer_case(layers, {}, size=IMAGES[3:])
    yield layer_case(layers, {"axis": 1, "momentum": 0.3, "epsilon": 0.1})
    yield layer_case(layers, {"trainable": False}, (9, 6))
    yield layer_case(layers, {"axis": 1}, mean=100, std=0.01, modes=("train",))


def max_cases() -> Iterator[Case]:
    from max.driver import CPU
    from max.dtype import DType
    from max.engine import InferenceSession
    from max.graph import DeviceRef, Graph, TensorType, ops

    cases: list[tuple[tuple[int, ...], int, dict[str, Any]]] = [
        ((2, 64, 16, 16), 32, {}),
        (IMAGES, 1, {}),
        ((3, 6, 11), 6, {}),
        ((2, 64, 16, 16), 32, {"mean": 100, "std": 0.01}),
    ]
    inputs = []
    for shape, _, data in cases:
        inputs += [sample(shape, **data), sample(shape[1]), sample(shape[1])]

    # One graph holds every case, since each graph takes long to compile.
    types = [TensorType(DType.float32, a.shape, DeviceRef.CPU()) for a in inputs]
    with Graph("group_norms", input_types=types) as graph:
        graph.output(
            *(
                ops.group_norm(*graph.inputs[3 * i : 3 * i + 3], groups, 1e-5)
                for i, (_, groups, _) in enumerate(cases)
            )
        )
    ys = InferenceSession(devices=[CPU()]).load(graph).execute(*inputs)

    for i, (shape, groups, data) in enumerate(cases):
        x, scale, bias = inputs[3 * i : 3 * i + 3]
        yield {
            "label": f"group_norm {shape} groups={groups} {data or ''}",
            "groups": groups,
            "dtype": "float32",
            "scale": scale.tolist(),
            "bias": bias.tolist(),
            "steps": [{"x": x.tolist(), "results": {"y": ys[i].to_numpy().tolist()}}],
        }


PEERS = {
    "chainer": chainer_cases,
    "megengine": megengine_cases,
    "theano": theano_cases,
    "keras": keras_cases,
    "max": max_cases,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=PEERS)
    parser.add_argument("output", type=Path, help="the JSON file to write")
    args = parser.parse_args()
    record = {
        "framework": args.framework,
        "version": importlib.metadata.version(args.framework),
        "cases": list(PEERS[args.framework]()),
    }
    args.output.write_text(json.dumps(record))


if __name__ == "__main__":
    main()
