"""What the pretend machine is like, and what has happened on it."""

import threading
from collections import Counter


class Thread(threading.local):
    """As in CUDA, each thread has its own current device, and captures on its own."""

    index = 0
    capturing = False


class State:
    def __init__(self):
        self.reset()

    def reset(self):
        self.thread = Thread()
        self.capability = (9, 0)
        self.free_bytes = 80 * 2**30
        self.broken = set()
        """The devices that torch has no kernels for."""
        self.no_thread_may_wait = False
        """During a capture in torch's default mode."""
        self.waits = 0
        self.operations = Counter()
        """By device and name."""
        self.graphs = []
        """Weak references to every CUDA graph."""

    def count(self, name):
        return sum(count for (_, operation), count in self.operations.items() if operation == name)


state = State()
