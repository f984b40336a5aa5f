"""The `wootz` command."""

import argparse
import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path

import wootz
import wootz.core as mx
from wootz._launcher import TRACE_NAME

DEFAULT_TRACE = "wootz-trace.json"


def cached_kernels() -> dict[Path, int]:
    """The size of each entry. Other processes may remove any of them at any time."""
    sizes = {}
    for entry in Path(mx.kernel_cache_directory()).glob("*.kernel"):
        with contextlib.suppress(FileNotFoundError):
            sizes[entry] = entry.lstat().st_size
    return sizes


def describe_kernels(sizes: dict[Path, int]) -> str:
    return f"{len(sizes)} kernel{'s' * (len(sizes) != 1)}, {sum(sizes.values()) / 1e6:.1f} MB"


def describe_cache() -> str:
    return f"{mx.kernel_cache_directory()} ({describe_kernels(cached_kernels())})"


def info() -> None:
    """Print the devices, the instruction set, the threads and the kernel cache."""
    cpu = mx.device_info(mx.Device(mx.cpu))
    try:
        found = mx.device_info(mx.Device(mx.gpu))
        gigabytes = int(found["total_memory"]) / 1e9
        gpu = f"{found['device_name']} ({found['architecture']}, {gigabytes:.0f} GB)"
    except ValueError as missing:
        gpu = f"none: {missing}"
    facts = {
        "version": wootz.__version__,
        "default device": mx.default_device().type.name,
        "cpu": cpu["device_name"],
        "instruction set": cpu["instruction_set"],
        "threads": cpu["threads"],
        "gpu": gpu,
        "kernel cache": describe_cache(),
    }
    for name, value in facts.items():
        print(f"{name:17}{value}")


def demo() -> None:
    """Run a few array programs beside NumPy, and show the kernels that they fuse into."""
    from wootz import demo

    demo.main()


def cache(action: str) -> None:
    """Show where the compiled GPU kernels are kept and their size, or clear them."""
    if action == "show":
        print(describe_cache())
        return
    sizes = cached_kernels()
    for entry in sizes:
        entry.unlink(missing_ok=True)
    print(f"Removed {describe_kernels(sizes)}, from {mx.kernel_cache_directory()}")


def run(arguments: list[str], profile: str) -> None:
    """Run a Python program that imports mlx on Wootz. It takes Python's own arguments."""
    wootz.alias_mlx()
    if trace := profile or TRACE_NAME:
        os.environ["WOOTZ_PROFILE"] = trace
    os.execv(sys.executable, [sys.executable, *arguments])


def run_if_asked(words: list[str]) -> None:
    """What follows `run` and its option is the program's, so no parser may look at it."""
    if words[:1] != ["run"] or len(words) == 1:
        return
    option, _, trace = words[1].partition("=")
    profile = (trace or DEFAULT_TRACE) if option == "--profile" else ""
    arguments = words[2:] if profile else words[1:]
    if arguments not in ([], ["-h"], ["--help"]):
        run(arguments, profile)


def main() -> None:
    run_if_asked(sys.argv[1:])
    parser = argparse.ArgumentParser(prog="wootz")
    commands = parser.add_subparsers(required=True, metavar="command")

    def add(command: Callable[..., None]) -> argparse.ArgumentParser:
        added = commands.add_parser(
            command.__name__, help=command.__doc__, description=command.__doc__
        )
        added.set_defaults(command=command)
        return added

    add(info)
    add(demo)
    add(cache).add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    launcher = add(run)
    launcher.usage = "wootz run [--profile[=FILE]] (script.py | -m module) [arguments ...]"
    launcher.add_argument("arguments", nargs="+", metavar="program")
    launcher.add_argument(
        "--profile",
        action="store_true",
        help=f"at the end, print its kernels' times and save a trace as FILE, or {DEFAULT_TRACE}",
    )
    options = vars(parser.parse_args())
    try:
        options.pop("command")(**options)
    except (ValueError, OSError) as error:
        parser.exit(1, f"wootz: {error}\n")
