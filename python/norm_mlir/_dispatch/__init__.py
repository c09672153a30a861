"""Takes a call to its kernel: arrays, layouts, caches, devices and ranks."""
