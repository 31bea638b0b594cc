"""Inductive conformal prediction for any classifier's outputs."""
