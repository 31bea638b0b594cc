"""Distances, kernels and solvers: functions of tensors, on whatever device those are."""
