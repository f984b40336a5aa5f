"""What arrays hold, what the cache keeps, and what happens when there is no more."""

import numpy as np
import pytest
import wootz.core as mx
from support import run_python

MEGABYTE = 1 << 20


def peak_growth(*arrays):
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    mx.eval(arrays)
    return mx.get_peak_memory() - before


def on_device(megabytes):
    x = mx.ones(megabytes * MEGABYTE // 4)
    mx.eval(x)
    return x


def test_nothing_is_computed_until_it_is_needed():
    before = mx.get_active_memory()
    x = mx.exp(mx.ones((1 << 20, 1 << 20))) @ mx.ones((1 << 20, 3))
    assert x.shape == (1 << 20, 3) and mx.get_active_memory() == before


def test_counters_and_limits():
    mx.clear_cache()
    before = mx.get_active_memory()
    x = on_device(8)
    assert (mx.get_active_memory(), mx.get_cache_memory()) == (before + 8 * MEGABYTE, 0)
    del x
    assert (mx.get_active_memory(), mx.get_cache_memory()) == (before, 8 * MEGABYTE)
    for set_limit in (mx.set_cache_limit, mx.set_memory_limit):
        previous = set_limit(MEGABYTE)
        on_device(8)
        assert mx.get_cache_memory() == 0
        assert set_limit(previous) == MEGABYTE


def test_the_size_of_buffers_and_the_limit():
    x = mx.arange(1000.0) * 2
    with pytest.raises(ValueError, match="expected evaluated arrays"):
        mx.get_array_buffer_size(x)
    mx.eval(x)
    others = [x[:10], mx.ones(5), mx.array(1), mx.zeros(0)]
    mx.eval(others)
    assert mx.get_array_buffer_size(others[0]) == mx.get_array_buffer_size({"x": x}, x, "") == 4000
    assert mx.get_array_buffer_size(x, others) == 4024
    before = mx.set_memory_limit(1 << 40)
    assert mx.get_memory_limit() == mx.set_memory_limit(before) == 1 << 40


def test_a_dying_input_gives_its_buffer():
    x = on_device(4)
    x = x * 2 + 1
    assert peak_growth(x) == 0
    kept = x
    x = x + 1
    assert peak_growth(x) == 4 * MEGABYTE
    assert (kept[0].item(), x[0].item()) == (3, 4)


def test_a_replay_does_not_overwrite_a_buffer_that_a_view_holds():
    for hold in (False, True):
        x = on_device(1)
        view = x[:4]
        mx.eval(view)
        view = view if hold else None
        x = x + 1
        assert peak_growth(x) == hold * MEGABYTE
    assert view.tolist() == [1] * 4


def test_assignment_costs_the_size_of_the_update():
    cache = on_device(4)
    for step in range(1, 4):
        cache[step] = cache[step - 1] * 2
        cache[-8:] += 1
        assert peak_growth(cache) < 4096
    assert cache[:5].tolist() == [1, 2, 4, 8, 1] and cache[-1].item() == 4


def test_intermediates_are_freed_as_evaluation_goes():
    x = on_device(1).reshape(512, 512)
    for _ in range(30):
        x = x.T - x.mean(0)
    assert peak_growth(x) < 4 * MEGABYTE


def test_running_out_of_memory_loses_nothing():
    x = on_device(1) * 2
    huge = x[:, None] * mx.arange(1 << 27)
    with pytest.raises(MemoryError, match="out of memory"):
        mx.eval(x, huge)
    assert huge[5, 3].item() == 6


def test_an_export_that_finds_no_memory_says_so():
    with pytest.raises(MemoryError, match="out of memory"):
        np.array(mx.arange(1 << 46))


@pytest.mark.cpu
def test_the_cache_is_emptied_before_memory_is_refused():
    program = """
import resource, wootz.core as mx
def ones(megabytes):
    x = mx.ones(megabytes << 18)
    mx.eval(x)
    return x
ones(48)
with open("/proc/self/statm") as pages:
    used = int(pages.read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (32 << 20), -1))
print(mx.get_cache_memory() >> 20, ones(64)[-1].item())
try:
    ones(128)
except MemoryError:
    print(mx.get_cache_memory(), ones(64)[-1].item())
"""
    assert run_python("-c", program, CUDA_VISIBLE_DEVICES="") == "48 1.0\n0 1.0\n"


@pytest.mark.cpu
def test_more_than_the_machine_has_is_refused_though_linux_would_grant_each_part():
    program = """
import wootz.core as mx
# If this goes wrong, no other process should be killed for it.
with open("/proc/self/oom_score_adj", "w") as score:
    score.write("1000")
with open("/proc/meminfo") as lines:
    sizes = {name: int(size) << 10 for name, size, *_ in map(str.split, lines)}
x = mx.arange((sizes["MemTotal:"] + sizes["SwapTotal:"]) // 32, dtype=mx.int64)
x = x * x
parts = [x + i for i in range(5)]
del x
assert len(mx.planned_kernels(parts)) == 1
try:
    mx.eval(parts)
except MemoryError:
    print(mx.get_active_memory(), parts[2][3].item())
"""
    assert run_python("-c", program, CUDA_VISIBLE_DEVICES="") == "0 11\n"
