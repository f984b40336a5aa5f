"""The profiler, and what other tools see."""

import concurrent.futures
import itertools
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import wootz
import wootz.core as mx
from families import FAMILIES
from support import on_gpu, put, run_python


def resident(*shape):
    x = mx.ones(shape)
    mx.eval(x)
    return x


def calls(profile):
    return sum(each.calls for each in profile.kernels if each.kind not in ("upload", "download"))


def test_a_table_of_kernels():
    x = resident(256, 512)
    start = time.perf_counter()
    with wootz.profile() as profile:
        for _ in range(3):
            mx.async_eval(mx.exp(x * x * x))
        mx.eval(x @ x.T)
    elapsed = time.perf_counter() - start
    mx.eval(x + 1)

    product, fused = sorted(profile.kernels, key=lambda each: each.calls)
    assert (fused.kind, fused.ops, fused.calls) == ("map", ["multiply", "multiply", "exp"], 3)
    assert (fused.dtype, fused.device, fused.flops) == (mx.float32, mx.default_device(), 3 * x.size)
    assert fused.gigabytes_per_second == pytest.approx(3 * 2 * x.nbytes / fused.seconds / 1e9)
    assert product.gigaflops_per_second == pytest.approx(2 * 256 * x.size / product.seconds / 1e9)
    first, second = (each.seconds for each in profile.kernels)
    assert 0 < second <= first < elapsed - second

    header, *lines, totals = str(profile).splitlines()
    assert {"time", "GB/s", "GFLOP/s", "ops"} <= set(header.split()) and "for 4 kernels" in totals
    assert sorted(line[header.index("ops") :] for line in lines) == ["matmul", "multiply*2 exp"]
    assert "1 more took" in profile.table(rows=1)


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family(name):
    family = FAMILIES[name]
    arrays, values = family.operands(6)
    with wootz.profile() as profile:
        mx.eval(result := family.program(*arrays))
    family.check(result, values)
    ours = [each for each in profile.kernels if each.kind == family.kind]
    assert 6 * family.flops in [each.flops for each in ours]
    assert all(each.seconds > 0 and each.gigabytes_per_second > 0 for each in ours)


@pytest.mark.parametrize(
    ("queries", "keys", "options", "pairs"),
    [
        (4, 4, {"mask": "causal"}, 10),
        (2, 9, {"mask": "causal"}, 17),
        (5, 2, {"mask": "causal"}, 3),
        (6, 6, {"mask": "causal", "window_size": 2}, 11),
        (6, 6, {"window_size": 2}, 16),
    ],
)
def test_attention_counts_only_the_keys_that_it_sees(queries, keys, options, pairs):
    q, k = resident(1, 1, queries, 8), resident(1, 1, keys, 8)
    with wootz.profile() as profile:
        mx.eval(mx.fast.scaled_dot_product_attention(q, k, k, scale=1.0, **options))
    assert [each.flops for each in profile.kernels] == [4 * 8 * pairs]


def test_an_update_in_place_counts_the_bytes_of_the_update():
    x, places = resident(100_000), put([5, 7], "int32")
    x = x.at[places].add(1)
    with wootz.profile() as profile:
        mx.eval(x)
    assert max(each.bytes_read + each.bytes_written for each in profile.kernels) < 100


def test_the_kernels_of_a_compiled_call_are_timed_apart():
    @mx.compile
    def layers(x):
        for _ in range(20):
            x = x @ x / 64
        return x

    x = resident(64, 64)
    for _ in range(8):
        mx.eval(layers(x))
    before = mx.counters()
    with wootz.profile() as profile:
        y = layers(x)
    assert calls(profile) == mx.counters().kernels_launched - before.kernels_launched >= 20
    assert y.min().item() == y.max().item() == 1
    del y
    for _ in range(8):
        mx.eval(layers(x))
    assert (mx.counters().graphs_launched > before.graphs_launched) == on_gpu()


def test_profiles_overlap_and_see_all_threads():
    x = resident(100)
    outer = wootz.profile()
    mx.async_eval(x + 1)
    with wootz.profile() as inner, concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: mx.async_eval(x * 2), range(30)))
    assert (calls(outer), calls(inner)) == (31, 30)
    mx.async_eval(x + 1)
    outer.stop()
    outer.stop()
    assert (calls(outer), calls(inner)) == (32, 30)


def test_a_failure_leaves_a_profile_usable():
    x, bad = resident(4), put([9], "int32")
    with wootz.profile() as profile:
        assert "for 0 kernels" in str(profile)
        with pytest.raises(IndexError):
            mx.eval(x[bad])
        mx.eval(x + 1)
    assert ["add"] in [each.ops for each in profile.kernels]
    with pytest.raises(FileNotFoundError, match="cannot write"):
        profile.save("/no/such/folder/trace.json")
    with pytest.raises(OSError, match="No space left"):
        profile.save("/dev/full")


@pytest.mark.gpu
def test_transfers():
    with wootz.profile() as profile:
        x = mx.array(np.ones(100_000, np.float32)) + 1
        mx.eval(mx.negative(x, stream=mx.cpu))
    moved = {each.kind: each.bytes_written for each in profile.kernels}
    assert moved["upload"] == moved["download"] == 400_000


def test_a_trace(tmp_path):
    x = resident(300, 301)
    with wootz.profile() as profile:
        for _ in range(5):
            mx.async_eval(mx.cumsum(x, 1).max(0))
    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {each["tid"]: each["args"]["name"] for each in events if each["name"] == "thread_name"}
    spans = [each for each in events if each["ph"] == "X"]
    assert spans[0]["name"] == "plan and compile" and spans[0]["ts"] >= 0
    kernels = spans[1:]
    assert [each["args"]["ops"] for each in kernels] == ["cumsum", "max"] * 5
    assert kernels[0]["name"].startswith("cumsum float32 300x301")
    assert (tracks[kernels[0]["tid"]] == "GPU") == on_gpu()
    for earlier, later in itertools.pairwise(spans):
        assert earlier["ts"] + earlier["dur"] <= later["ts"] + 0.002
    total = sum(each.seconds for each in profile.kernels)
    assert sum(each["dur"] for each in kernels) == pytest.approx(1e6 * total, abs=0.01)


def test_the_command_profiles_a_program_to_its_end(tmp_path):
    program = """
import os, subprocess, sys, mlx.core as mx
os.chdir("/")
mx.eval(mx.tanh(mx.arange(9.0)))
subprocess.run([sys.executable, "-c", "import mlx.core"], check=True)
print(sys.argv[1:])
sys.exit(3)
"""
    for option, name in [("--profile", "wootz-trace.json"), ("--profile=%p.json", "[0-9]*.json")]:
        command = [sys.executable, "-m", "wootz", "run", option, "-c", program, "--profile"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (3, "['--profile']\n")
        assert done.stderr.count("GFLOP/s") == 1 and "tanh" in done.stderr
        (trace,) = tmp_path.glob(name)
        assert "tanh" in json.loads(trace.read_text())["traceEvents"][-1]["name"]


# A tool that prints the ranges. The numbers are those of NVTX's tables.
NVTX_TOOL = r"""
#include <stdio.h>
enum { CALLBACKS = 1, CORE = 1, PUSH = 9, POP = 11 };
struct Callbacks { size_t size; int (*table_of)(int, void****, unsigned*); };
static int push(const char* name) { return printf("[%s", name); }
static int pop(void) { return puts("]"); }
int InitializeInjectionNvtx2(const struct Callbacks* (*exported)(unsigned)) {
  void*** table;
  unsigned size;
  exported(CALLBACKS)->table_of(CORE, &table, &size);
  *table[PUSH] = push;
  *table[POP] = pop;
  return 1;
}
"""


def test_kernels_have_nvtx_ranges(tmp_path):
    tool = tmp_path / "tool.so"
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tool]
    subprocess.run(command, input=NVTX_TOOL, text=True, check=True)
    program = "import wootz.core as mx; mx.eval(mx.exp(mx.arange(8.0)).sum())"
    planning, kernel = run_python("-c", program, NVTX_INJECTION64_PATH=str(tool)).splitlines()
    assert planning == "[plan and compile]"
    assert kernel.startswith("[reduce float32 1 rows of 8: ") and kernel.endswith("exp sum]")


@pytest.mark.cpu
def test_threads_have_names():
    resident(1 << 20)
    names = [each.read_text() for each in Path("/proc/self/task").glob("*/comm")]
    workers = [name for name in names if name.startswith("wootz-cpu-")]
    assert len(set(workers)) == mx.device_info()["threads"] - 1
