"""Times every public op beside the faster of NumPy and PyTorch. A ratio over 1 is a lead.

Each call of sweep_cases.py runs at three sizes: in each class of dtype, and in float32 in each
layout and shape. The peers need an allocator that keeps its pages, or faults would flatter Wootz,
and no library's idle threads may spin through another's turn:

    OMP_WAIT_POLICY=passive OPENBLAS_THREAD_TIMEOUT=18
    GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=68719476736
"""

import argparse
import ast
import contextlib
import functools
import json
import math
import re
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any

import numpy as np
import torch
import wootz.core as mx
from sweep_cases import ALIASES, CASES, DERIVED, NOT_OPS, OPERANDS, Extent

Point = dict[str, Any]
# Gives the seconds for each of so many calls.
Timer = Callable[[int], float]
LIBRARIES = {"wootz": mx, "torch": torch, "numpy": np}
# Rows, columns and the side of a matrix. A GPU's large arrays have to outgrow its cache too.
SIZES = {"tiny": (9, 7, 5), "cache": (251, 301, 67), "large": (1103, 2100, 301)}
GPU_SIZES = {**SIZES, "cache": (1021, 1100, 301), "large": (4099, 6300, 1031)}
# Each variant, and the words in a key of `CASES` that ask for it. The last six are in float32.
VARIANTS = {
    "float32": "real float lapack view",
    "float64": "real float lapack",
    "bfloat16": "real float",
    "float16": "real float",
    "int32": "real integer",
    "int64": "real integer",
    "uint8": "real integer",
    "bool": "bool",
    "complex64": "complex lapack",
    "transposed": "layout",
    "sliced": "layout",
    "broadcast": "layout",
    "rows of 3": "shape",
    "rows of 24": "shape",
    "3 rows": "shape",
}
# The operands that take each layout.
LAID_OUT = {"transposed": ["x", "a", "spd"], "sliced": ["x", "y", "a", "spd"], "broadcast": ["y"]}
# What a library raises if it has no such function, or not in that dtype.
REFUSALS = (AttributeError, RuntimeError, TypeError, ValueError)


def rope(x: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
    cos, sin, (a, b) = angles.cos(), angles.sin(), x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)


def extent_of(size: tuple[int, int, int], variant: str) -> Extent:
    m, n, side = size
    if variant == "3 rows":
        return Extent(3, m * n // 3, (3, side, side))
    if variant.startswith("rows of"):
        length = int(variant.split()[-1])
        return Extent(m * n // length + 1, length, (m * n // length**2 // 8 + 1, length, length))
    return Extent(m, n, (side, side))


@functools.lru_cache(maxsize=2 * len(OPERANDS))
def values_of(name: str, extent: Extent) -> np.ndarray:
    return OPERANDS[name](extent)


class Scope(dict[str, Any]):
    """What the names in a call mean to one library. Operands are made when first named."""

    def __init__(self, library: str, extent: Extent, variant: str) -> None:
        super().__init__(m=extent.m, n=extent.n, len=len, F=torch.nn.functional, rope=rope)
        self["rng"] = np.random.default_rng(0)
        self.library, self.extent, self.variant = library, extent, variant
        self.xp = LIBRARIES[library]

    def __missing__(self, name: str) -> Any:
        if name in OPERANDS:
            self[name] = self.operand(name)
        elif name in DERIVED:
            self[name] = eval(spelling(DERIVED[name], self.library), {}, self)
        else:
            return getattr(self.xp, name)
        if self.xp is mx:
            mx.eval(self[name])
        return self[name]

    def layout(self, name: str) -> str:
        return self.variant if name in LAID_OUT.get(self.variant, ()) else "contiguous"

    def stored(self, name: str) -> Any:
        """The array that an operand is a view of."""
        values = values_of(name, self.extent)
        dtype = self.variant if values.dtype == np.float32 and hasattr(torch, self.variant) else ""
        if "int" in dtype:
            values = values * 20 + 1
        elif dtype == "bool":
            values, dtype = values < 0.5, ""
        elif dtype == "complex64":
            values = values + 0.5j * values
        if self.layout(name) == "transposed":
            values = values.mT.copy()
        elif self.layout(name) == "sliced":
            values = values.repeat(2, -1)
        return self.xp.asarray(values, dtype=getattr(self.xp, dtype, None))

    def operand(self, name: str) -> Any:
        stored, layout = self.stored(name), self.layout(name)
        if layout == "broadcast":
            return self.xp.broadcast_to(stored[0], stored.shape)
        if layout == "transposed":
            return stored.swapaxes(-1, -2)
        return stored[..., ::2] if layout == "sliced" else stored

    def timer(self, call: str) -> Timer:
        # Names are bound first, so that looking them up is not timed.
        function = eval(f"lambda: {call}", {name: self[name] for name in names_in(call)})
        on_gpu = mx.default_device() == mx.gpu
        start = mx.async_eval if on_gpu else mx.eval

        def seconds(calls: int) -> float:
            began = time.perf_counter()
            if self.xp is mx:
                for _ in range(calls):
                    start(function())
            else:
                for _ in range(calls):
                    function()
            if on_gpu:
                mx.synchronize() if self.xp is mx else torch.cuda.synchronize()
            return (time.perf_counter() - began) / calls

        return seconds


class CppScope(Scope):
    """Has sweep.cpp make Wootz's calls, on the same operands."""

    def __init__(self, program: Path, extent: Extent, variant: str) -> None:
        super().__init__("wootz", extent, variant)
        self.process = Popen([program], stdin=PIPE, stdout=PIPE, text=True)
        self.sent: set[str] = set()

    def ask(self, *words: object) -> float:
        print(*words, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline().strip()
        if not answer[:1].isdigit():
            raise ValueError(answer)
        return float(answer)

    def timer(self, call: str) -> Timer:
        for name in names_in(call) & {*OPERANDS, *DERIVED} - self.sent:
            with tempfile.NamedTemporaryFile(suffix=".safetensors") as file:
                stored = self.stored(name) if name in OPERANDS else self[name]
                mx.save_safetensors(file.name, {"stored": stored})
                self.ask("operand", name, self.layout(name), file.name)
            self.sent.add(name)
        return lambda calls: self.ask("time", self.extent.m, self.extent.n, calls, call)


def names_in(call: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(call)) if isinstance(node, ast.Name)}


def spelling(case: str, library: str) -> str:
    calls = case.split(" | ")
    return calls[min(list(LIBRARIES).index(library), len(calls) - 1)]


def least_times(timers: dict[str, Timer], rounds: int) -> dict[str, float]:
    """Takes turns, so that a busy moment costs all alike. A peer that is far behind drops out."""
    least = {"wootz": timers["wootz"](1)}
    on_gpu = mx.default_device() == mx.gpu
    for peer in timers.keys() - {"wootz"}:
        with contextlib.suppress(*REFUSALS):
            if (
                on_gpu
            ):  # The first call may load a module, and would pass for one that is far behind.
                timers[peer](1)
            least[peer] = timers[peer](1)
    batch = 1e-3 if on_gpu else 4e-4
    for turn in range(rounds):
        for name, best in least.items():
            close = name == "wootz" or best < 3 * min(least.values())
            if (close or best < 0.01) if turn == 0 else (close and best < 0.01):
                least[name] = min(best, timers[name](math.ceil(batch / best)))
    return least


def cases_of(variant: str, size: str, pattern: str) -> Iterator[str]:
    for key, lines in CASES.items():
        wanted = set(key.split()) & {variant, *VARIANTS[variant].split()}
        if not wanted or (key == "view" and size != "tiny"):
            continue
        for case in filter(None, map(str.strip, lines.splitlines())):
            ours = spelling(case, "wootz")
            if re.search(pattern, ours) and (variant != "broadcast" or re.search(r"\by\b", ours)):
                yield case


def sweep(options: argparse.Namespace) -> Iterator[Point]:
    on_gpu = options.device == "gpu"
    mx.set_default_device(mx.gpu if on_gpu else mx.cpu)
    if on_gpu:
        torch.set_default_device("cuda")
    for variant in filter(re.compile(options.variants).fullmatch, VARIANTS):
        # A peer that is far behind the other in the cache is not worth its seconds beyond it.
        behind: set[tuple[str, str]] = set()
        for size in filter(re.compile(options.sizes).fullmatch, SIZES):
            extent = extent_of((GPU_SIZES if on_gpu else SIZES)[size], variant)
            libraries = list(LIBRARIES)[: 2 if on_gpu or variant == "bfloat16" else 3]
            scopes = {library: Scope(library, extent, variant) for library in libraries}
            if options.cpp:
                scopes["wootz"] = CppScope(options.cpp, extent, variant)
            for case in cases_of(variant, size, options.ops):
                timers = {}
                for library, scope in scopes.items():
                    if spelling(case, library) != "-" and (case, library) not in behind:
                        with contextlib.suppress(*REFUSALS):
                            timers[library] = scope.timer(spelling(case, library))
                point: Point = {"op": spelling(case, "wootz"), "variant": variant, "size": size}
                try:
                    times = least_times(timers, options.rounds)
                except (KeyError, *REFUSALS) as error:
                    yield {**point, "ratio": None, "refused": str(error)}
                    continue
                peers = {name: times[name] for name in times if name != "wootz"}
                fastest = min(peers.values(), default=None)
                if size == "cache":
                    behind |= {(case, peer) for peer in peers if peers[peer] > 2 * fastest}
                yield {**point, **times, "ratio": fastest and fastest / times["wootz"]}


def left_out() -> list[str]:
    """The public ops that no case calls."""
    calls = " ".join(spelling(c, "wootz") for lines in CASES.values() for c in lines.splitlines())
    named = {*re.findall(r"[\w.]+", calls), *ALIASES.split()}
    return [
        prefix + name
        for prefix in ("", "linalg.", "fft.", "random.", "fast.")
        for name, value in vars(getattr(mx, prefix[:-1], mx)).items()
        if callable(value) and name[0].islower() and prefix + name not in named
        if not re.fullmatch(NOT_OPS, name, re.VERBOSE)
    ]


def report(points: list[Point], worst: int) -> None:
    rated = sorted((p for p in points if p["ratio"]), key=lambda p: -p["ratio"])
    for size in SIZES:
        if ratios := [p["ratio"] for p in rated if p["size"] == size]:
            slow = sum(ratio < 0.7 for ratio in ratios) / len(ratios)
            mean = statistics.geometric_mean(ratios)
            print(f"{size}: {len(ratios)} points, geometric mean {mean:.2f}, {slow:.1%} under 0.7")
    print(f"{len(points) - len(rated)} points have no peer, or a dtype that the op does not take")
    print(f"{'ratio':>6} {'op, and microseconds':61}", *(f"{name:>10}" for name in LIBRARIES))
    for p in rated[-worst:]:
        times = " ".join(f"{1e6 * p.get(name, math.nan):10.1f}" for name in LIBRARIES)
        print(f"{p['ratio']:6.2f} {p['op'][:44]:44} {p['variant']:10} {p['size']:5} {times}")


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    made.add_argument("--ops", default="", help="a pattern to find in Wootz's call")
    made.add_argument("--variants", default=".*", help=f"a pattern for: {', '.join(VARIANTS)}")
    made.add_argument("--sizes", default=".*", help=f"a pattern for: {', '.join(SIZES)}")
    made.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    made.add_argument("--cpp", type=Path, help="the program wootz_sweep, to time calls from C++")
    made.add_argument("--rounds", type=int, default=3, help="the least of so many times counts")
    made.add_argument("--worst", type=int, default=40, help="how many points to print")
    made.add_argument("--json", type=Path, help="gets a line for each point, as it is timed")
    return made


def main() -> None:
    options = parser().parse_args()
    if missing := left_out():
        raise SystemExit(f"sweep_cases.py has no case for: {', '.join(missing)}")
    warnings.simplefilter("ignore")
    points = []
    with open(options.json or "/dev/null", "w", buffering=1) as lines:
        for point in sweep(options):
            points.append(point)
            print(json.dumps(point), file=lines)
    report(points, options.worst)


if __name__ == "__main__":
    main()
