"""Runs the tests of every kernel family under NVIDIA's compute-sanitizer."""

import argparse
import concurrent.futures
import itertools
import os
import subprocess
import sys
from pathlib import Path

TOOLS = ["memcheck", "racecheck", "synccheck"]
FAMILIES = [
    *[
        "attention",
        "quantized_matmul",
        "masked_matmul",
        "matmul",
        "convolution",
        "fft",
        "quantized",
    ],
    *["sort", "scan", "indexing", "reduce", "norms", "fusion", "algebra", "linalg", "profile"],
]


def sanitize(tool, family):
    # A failed call is an answer that Wootz asks for, when memory runs out. NVIDIA's libraries are
    # not ours to check, and take the longest.
    checker = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--print-limit", "20"]
    checker += [
        "--report-api-errors",
        "no",
        "--kernel-name",
        "kns=wootz_",
        "--show-backtrace",
        "no",
    ]
    checker += ["--target-processes", "application-only"]
    if tool == "memcheck":
        # So that an access beyond one array does not fall in the next.
        checker += ["--padding", "256"]
    tests = ["-m", "pytest", "-v", "-s", "--device", "gpu", "--no-memory-cache"]
    tests.append(Path(__file__).with_name(f"test_{family}.py"))
    done = subprocess.run(
        [*checker, sys.executable, *tests],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    lines = done.stdout.splitlines()
    shown = (
        "\n".join(lines) if done.returncode else " ".join(each.strip("= ") for each in lines[-2:])
    )
    print(f"{tool} {family}: {shown}", flush=True)
    return done.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("--families", nargs="+", default=FAMILIES, help="as in tests/test_NAME.py")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count(), 12))
    options = parser.parse_args()
    with concurrent.futures.ThreadPoolExecutor(options.jobs) as pool:
        runs = itertools.product(options.tools, options.families)
        clean = list(pool.map(lambda run: sanitize(*run), runs))
    sys.exit(0 if all(clean) else 1)


if __name__ == "__main__":
    main()
