"""The `wootz` command."""

import argparse
import os
import sys
from pathlib import Path

import wootz
import wootz.core as mx


def info() -> None:
    """Print the devices, the instruction set, the threads and the kernel cache."""
    cpu = mx.device_info(mx.Device(mx.cpu))
    try:
        found = mx.device_info(mx.Device(mx.gpu))
        gigabytes = int(found["total_memory"]) / 1e9
        gpu = f"{found['device_name']} ({found['architecture']}, {gigabytes:.0f} GB)"
    except ValueError as missing:
        gpu = f"none: {missing}"
    cache = Path(mx.kernel_cache_directory())
    sizes = [entry.stat().st_size for entry in cache.glob("*.kernel")]
    facts = {
        "version": wootz.__version__,
        "default device": mx.default_device().type.name,
        "cpu": cpu["device_name"],
        "instruction set": cpu["instruction_set"],
        "threads": cpu["threads"],
        "gpu": gpu,
        "kernel cache": f"{cache} ({len(sizes)} kernels, {sum(sizes) / 1e6:.1f} MB)",
    }
    for name, value in facts.items():
        print(f"{name:17}{value}")


def demo() -> None:
    """Run a few array programs beside NumPy, and show the kernels that they fuse into."""
    from wootz import demo

    demo.main()


def run(*arguments: str) -> None:
    """Run a Python program that imports mlx on Wootz. It takes Python's own arguments."""
    wootz.alias_mlx()
    os.execv(sys.executable, [sys.executable, *arguments])


def main() -> None:
    # What follows is the program's, so the parser must not look at it.
    if sys.argv[1:2] == ["run"] and sys.argv[2:] not in ([], ["-h"], ["--help"]):
        run(*sys.argv[2:])
    parser = argparse.ArgumentParser(prog="wootz")
    commands = parser.add_subparsers(required=True, dest="command")
    for command in (info, demo):
        commands.add_parser(command.__name__, help=command.__doc__).set_defaults(run=command)
    launcher = commands.add_parser("run", help=run.__doc__, description=run.__doc__)
    launcher.add_argument("program", metavar="script.py | -m module")
    launcher.add_argument("arguments", nargs="*", default=[])
    try:
        parser.parse_args().run()
    except ValueError as error:
        parser.exit(1, f"wootz: {error}\n")
