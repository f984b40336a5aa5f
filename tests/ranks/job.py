"""Runs the checks of the named modules as one rank of a job: job.py DEVICE BACKEND MODULE...

Rank 0 prints the name of each check that all ranks have passed.
"""

import importlib
import sys

import wootz.core as mx

if __name__ == "__main__":
    device, backend, *modules = sys.argv[1:]
    mx.set_default_device(getattr(mx, device))
    world = mx.distributed.init(strict=True, backend=backend)
    for module in modules:
        for name, check in vars(importlib.import_module(module)).items():
            if name.startswith("check_"):
                check(world.rank(), world.size())
                assert mx.distributed.all_sum(1).item() == world.size()
                if world.rank() == 0:
                    print(name, flush=True)
