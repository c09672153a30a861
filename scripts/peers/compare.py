"""Replays what record.py recorded, and prints how far norm is from each framework.

A figure is the largest |a - b| / max(1, |a|) over a case's steps. Beside each
difference stand both sides' errors in y, against norm's own float64 result, to
tell whose it is.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from norm_mlir import BatchNorm, group_norm

Results = list[dict[str, Any]]


def replay(framework: Any, case: dict[str, Any], wide: bool) -> Results:
    """norm's results for each step of `case`."""
    kind = np.float64 if wide else np.float32
    scale, bias = np.array(case["scale"], kind), np.array(case["bias"], kind)
    xs = [np.array(s["x"], kind if wide else case["dtype"]) for s in case["steps"]]
    if "groups" in case:
        return [{"y": group_norm(x, case["groups"], scale, bias).y} for x in xs]

    layer = BatchNorm(scale.shape, convention=framework, dtype=kind, **case["options"])
    layer.scale, layer.bias = scale, bias
    results = []
    for x, step in zip(xs, case["steps"], strict=True):
        y = layer(x, step["mode"])
        state = {n: np.array(getattr(layer, n)) for n in step["results"] if n != "y"}
        results.append({"y": y, **state})
    return results


def distance(name: str, first: Results, second: Results) -> float:
    """NaN if either side holds one."""
    a, b = (
        np.concatenate([np.ravel(r[name]) for r in side if name in r], dtype=np.float64)
        for side in (first, second)
    )
    return float(np.max(np.abs(a - b) / np.maximum(1, np.abs(a))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Path, nargs="+")
    for path in parser.parse_args().records:
        record = json.loads(path.read_text())
        print(record["framework"], record["version"])
        for case in record["cases"]:
            theirs = [step["results"] for step in case["steps"]]
            ours = replay(record["framework"], case, wide=False)
            exact = replay(record["framework"], case, wide=True)
            names = dict.fromkeys(name for results in theirs for name in results)
            figures = (f"{name} {distance(name, ours, theirs):.1e}" for name in names)
            print(f"  {case['label']}\n    {', '.join(figures)}", end="")
            print(
                f"; error in y: ours {distance('y', exact, ours):.1e}, "
                f"theirs {distance('y', exact, theirs):.1e}"
            )


if __name__ == "__main__":
    main()
