"""Writes MLIR text: one builder, for the ops and for graphs that are imported."""
