"""The parts of count_gpu.py."""
