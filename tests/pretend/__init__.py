"""Pretend GPUs, so that every device path runs without one.

They compute on the CPU, but keep to a GPU's rules and count the waits for it. They cannot show races between
streams, real memory use, speed or a GPU's own rounding. They stand on a few of torch's private hooks.
"""

from tests.pretend.hardware import machine
from tests.pretend.state import state

__all__ = ["machine", "state"]
