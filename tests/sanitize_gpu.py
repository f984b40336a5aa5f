"""Runs the tests of every kernel family under NVIDIA's compute-sanitizer."""

import argparse
import concurrent.futures
import itertools
import os
import subprocess
import sys
from pathlib import Path

TOOLS = ["memcheck", "racecheck", "synccheck"]
# The slowest first.
FAMILIES = ["attention", "quantized_matmul", "masked_matmul", "matmul", "convolution", "quantized"]
FAMILIES += ["fft", "sort", "scan", "indexing", "fused_indexing", "reduce", "norms", "fusion"]
FAMILIES += ["algebra", "linalg", "profile", "custom_kernels", "metal_language", "metal_threads"]


def sanitize(tool, family):
    checker = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--print-limit", "20"]
    checker += ["--target-processes", "application-only", "--show-backtrace", "no"]
    # Some calls fail on purpose, such as those that find no memory.
    checker += ["--report-api-errors", "no"]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
    if tool == "racecheck":
        # It crashes in cuBLAS's and cuDNN's kernels for half types if it is told to skip them.
        environment |= {"WOOTZ_RACECHECK": "1", "WOOTZ_GEMM": "own"}
    else:
        checker += ["--kernel-name", "kns=wootz_"]
    if tool == "memcheck":
        # So that an access beyond one array does not fall in the next.
        checker += ["--padding", "256"]
    tests = ["-m", "pytest", "-v", "-s", "--device", "gpu", "--no-memory-cache"]
    tests.append(Path(__file__).with_name(f"test_{family}.py"))
    done = subprocess.run(
        [*checker, sys.executable, *tests],
        env=environment,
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
