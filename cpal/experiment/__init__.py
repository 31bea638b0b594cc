"""Simulated active learning: settings, splits, protocols, results and reports."""
