"""Run a module on a pretend machine: `python -m tests.pretend cuda:1 cpal.train trials=2`."""

import runpy
import sys

from tests.pretend import machine, state

if __name__ == "__main__":
    name, module = sys.argv[1:3]
    sys.argv = sys.argv[2:]
    with machine(name):
        try:
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        finally:
            print("Worked on:", *sorted({str(device) for device, _ in state.operations}))
