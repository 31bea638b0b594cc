"""What the labelling commands say: a module for each, of functions from a session's results to text.

Every command loads all of them, so a result whose module is slow to load is imported for its type only.
"""
