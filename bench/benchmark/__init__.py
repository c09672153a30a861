"""The parts of scripts/bench, which docs/benchmark.md describes."""
