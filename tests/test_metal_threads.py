"""Metal's grids, and what its threads do together."""

import numpy as np
import pytest
import wootz.core as mx
from custom_kernels import build, check, check_table, launch
from support import put, sample, wide

POSITIONS = """
uint3 at = thread_position_in_grid;
device uint* own = out + ((at.z * threads_per_grid.y + at.y) * threads_per_grid.x + at.x) * 20;
uint3 vectors[] = {threadgroup_position_in_grid, thread_position_in_threadgroup,
                   threads_per_threadgroup, threadgroups_per_grid};
for (int i = 0; i < 12; ++i) own[i] = vectors[i / 3][i % 3];
own[12] = thread_index_in_threadgroup;
own[13] = thread_index_in_simdgroup;
own[14] = simdgroup_index_in_threadgroup;
own[15] = simdgroups_per_threadgroup;
own[16] = threads_per_simdgroup + dispatch_threads_per_threadgroup.y;
own[17] = simd_sum(1);
own[18] = simd_prefix_exclusive_sum(1);

threadgroup atomic_uint present;
if (thread_index_in_threadgroup == 0) atomic_store_explicit(&present, 0, memory_order_relaxed);
threadgroup_barrier(mem_flags::mem_threadgroup);
atomic_fetch_add_explicit(&present, 1, memory_order_relaxed);
threadgroup_barrier(mem_flags::mem_threadgroup);
own[19] = atomic_load_explicit(&present, memory_order_relaxed);
"""


@pytest.mark.parametrize(
    ("grid", "threadgroup"),
    [
        ((1, 1, 1), (256, 4, 4)),
        ((1025, 2, 1), (1024, 1, 1)),
        ((300, 3, 2), (257, 1, 1)),
        ((37, 21, 5), (16, 8, 3)),
        ((5, 3, 64), (2, 2, 64)),
        ((5, 3, 150), (3, 2, 65)),
        ((2, 65535, 1), (2, 1, 1)),
        ((3, 65536, 2), (2, 1, 1)),
        ((1, 3, 131073), (1, 2, 2)),
    ],
)
def test_threads_of_ragged_and_tall_grids(grid, threadgroup):
    at = np.stack(np.indices(grid[::-1])[::-1], -1)
    whole = np.minimum(threadgroup, grid)
    group, local = np.divmod(at, whole)
    size = np.minimum(whole, grid - group * whole)
    index = local[..., 0] + size[..., 0] * (local[..., 1] + size[..., 1] * local[..., 2])
    count = size.prod(-1)
    scalars = [index, index % 32, index // 32, -(-count // 32), 0 * index + 32 + whole[1]]
    scalars += [np.minimum(32, count - index // 32 * 32), index % 32, count]
    groups = 0 * at - (-np.array(grid) // whole)
    expected = np.concatenate([group, local, size, groups, np.stack(scalars, -1)], -1)
    results = launch(POSITIONS, {}, {"out": (expected.shape, "uint32")}, grid, threadgroup)
    check(results, [expected], architectures=["sm_80", "sm_90a"])


@pytest.mark.parametrize(("group", "width"), [("simd", 32), ("quad", 4)])
@pytest.mark.parametrize("active", ["all", "some"])
def test_functions_of_the_active_threads(group, width, active):
    """The last group is not full, and with "some", threads return before the functions."""
    count = 32 * 3 - 6
    x = np.random.default_rng(1).integers(1, 4, count)
    stays = np.arange(count) % 5 != 0 if active == "some" else np.ones(count, bool)
    lane = np.arange(count) % width
    first = np.arange(count) - lane
    members = [np.flatnonzero(stays & (first == start)) for start in first]

    def over(function, before=np.inf):
        return np.array([function(x[each[each - i < before]]) for i, each in enumerate(members)])

    def value_in(source, values=x):
        return np.pad(values * stays, (0, width))[first + source % width]

    lowest = np.array([each[0] if each.size else 0 for each in members])
    table = {
        "_sum(x)": over(np.sum),
        "_sum(half2(1, x)).y": over(np.sum),
        "_product(long(x))": over(np.prod),
        "_max(float(x) - 9)": over(lambda v: v.max(initial=0)) - 9,
        "_min(uchar(x))": over(lambda v: v.min(initial=9)),
        "_and(x | 4)": over(np.bitwise_and.reduce) | 4,
        "_or(x)": over(np.bitwise_or.reduce),
        "_xor(x)": over(np.bitwise_xor.reduce),
        "_prefix_inclusive_sum(float(x))": over(np.sum, 1),
        "_prefix_exclusive_sum(x)": over(np.sum, 0),
        "_prefix_inclusive_product(long(x))": over(np.prod, 1),
        "_prefix_exclusive_product(long(x))": over(np.prod, 0),
        "_broadcast(x, 1)": value_in(1),
        "_broadcast_first(bfloat(x))": x[lowest],
        "_shuffle(long2(0, x), i * 3 % 4).y": value_in(lane * 3 % 4),
        "_shuffle_xor(x, 3)": value_in(lane ^ 3),
        "_shuffle_down(x, 2)": value_in(np.where(lane + 2 < width, lane + 2, lane)),
        "_shuffle_up(x, 2)": value_in(np.where(lane >= 2, lane - 2, lane)),
        "_shuffle_rotate_down(x, 3)": value_in(lane + 3),
        "_shuffle_rotate_up(x, 3)": value_in(lane - 3),
        "_shuffle_and_fill_down(x, -x, 1)": value_in(lane + 1) * np.where(lane + 1 < width, 1, -1),
        "_shuffle_and_fill_up(x, -x, 1, 2)": value_in(lane ^ 1) * np.where(lane % 2, 1, -1),
        "_all(x > 1)": over(lambda v: (v > 1).all()),
        "_any(x > 2)": over(lambda v: (v > 2).any()),
        "_is_first()": lowest == np.arange(count),
    }
    table = {group + text: values for text, values in table.items()}
    table[f"{group}_vote::vote_t({group}_ballot(x == 2))"] = [
        (1 << lane[each[x[each] == 2]]).sum() for each in members
    ]
    table = {text: np.where(stays, values, -7) for text, values in table.items()}
    inputs = {"xs": put(x, "int32"), "stays": put(stays, "bool_")}
    setup = "if (!stays[i]) return; int x = xs[i];"
    check_table(table, setup, inputs, count, "int64", threadgroup=64, init_value=-7)


WORK = {
    "plain": "void work(device float* top, float x) { if (sin(1e6 * x) > 2) *top = x; }",
    # A warp does not stay together through such a loop.
    "atomic": """
    void work(device float* top, float x) {
        constexpr auto order = memory_order_relaxed;
        for (float seen = 0; !atomic_compare_exchange_weak_explicit(
            (device atomic_float*)top, &seen, seen + 1, order, order);) {}
    }""",
}


@pytest.mark.parametrize("work", WORK)
def test_threads_part_at_branches_and_meet_after_them(work):
    header = """
    #define SKIP_IF(condition) if (condition) continue
    int after_a_loop(int n, device float* top) {
        if (n == 31) return -1;
        for (int j = 0; j < n; ++j) work(top, j);
        return simd_sum(1);
    }"""
    source = """
    int i = thread_position_in_grid.x, lane = thread_index_in_simdgroup, sum = 0;
    for (int j = 0; j < lane; ++j) work(top, i + j);
    out[i] = simd_sum(lane < 99 ? 1 : 0);
    if (lane < 20) {
        int turns = 0;
        do work(top, turns); while (++turns < lane);
        if (lane % 2) sum = 1; else sum = 2;
        out[64 + i] = simd_sum(sum);
    } else if (lane < 30) out[64 + i] = simd_max(lane) + simd_min(lane);
    else out[64 + i] = simd_sum(1);
    threadgroup_barrier(mem_flags::mem_none);
    sum = 0;
    #pragma unroll 1
    for (int j = 0; j < 4; ++j) {
        if (lane % 2 == j % 2) { work(top, j); SKIP_IF(lane % 4 == j); }
        if (lane >= 24 && j == 2) break;
        for (int k = 0; k < lane % 3; ++k) work(top, k);
        sum += simd_sum(1);
    }
    out[128 + i] = sum;
    out[192 + i] = after_a_loop(lane, top);
    out[192 + i] += simd_sum(1);
    sum = 0;
    for (int j = 0; j < lane; j += 8) if (lane % 2 == j / 8 % 2) sum += simd_sum(1);
    int left = lane;
    while (simd_any(left > 0)) if (--left % 8 == 0) work(top, left);
    if (lane % 2) { work(top, 0); if (lane > 20) return; }
    out[256 + i] = sum + left + simd_sum(100);
    """
    lane = np.arange(64) % 32
    sums, left = np.zeros(64, int), np.zeros(64, bool)
    for j in range(4):
        left |= (lane >= 24) & (j == 2) & (lane % 4 != j)
        active = ~left & (lane % 4 != j)
        sums += active * active[:32].sum()
    turns = [(j < lane) & (lane % 2 == j // 8 % 2) for j in range(0, 32, 8)]
    last = sum(each * each[:32].sum() for each in turns) + lane - 31 + 2600
    expected = [0 * lane + 32, np.select([lane < 20, lane < 30], [30, 49], 2), sums]
    expected += [np.where(lane == 31, 31, 63), np.where((lane % 2 == 1) & (lane > 20), 0, last)]
    outputs = {"out": ((5, 64), "int32"), "top": ((), "float32")}
    results = launch(source, {}, outputs, 64, header=WORK[work] + header, init_value=0)
    check(results[:1], [expected])


def test_threads_meet_after_branches_without_jumps():
    source = """
    int lane = thread_index_in_simdgroup, sum = 0;
    if (lane >= 30) return;
    for (int j = 0; j < rounds; ++j) {
        if (lane % 2 == j % 2 && lane > 3) work(top, j); else if (lane % 3 || j) work(top, lane);
        for (int k = 0; k < lane; ++k) { work(top, k); if (k * k > lane + j) break; }
        sum += simd_sum(1);
        if (lane % 2 == j % 2) {
            for (int k = 0; k < lane % 3; ++k) work(top, k);
            sum += simd_sum(100);
        }
    }
    out[lane] = sum;"""
    outputs = {"out": (30, "int32"), "top": ((), "float32")}
    results = launch(source, {"rounds": 4}, outputs, 32, header=WORK["plain"])
    check(results[:1], [[3120] * 30])


@pytest.mark.parametrize(
    ("header", "value"),
    [
        ("", "lane < 8 ? simd_sum(1) : 0"),
        ("", "0; switch (lane / 8) { case 0: out[lane] = simd_sum(1); }"),
        ("", "[&] { return lane < 8 ? simd_sum(1) : 0; }()"),
        ("#define FEW if (lane < 8)", "0; FEW out[lane] = simd_sum(1)"),
        ("", "0; auto count = [] { return simd_sum(1); }; if (lane < 8) out[lane] = count()"),
        ("auto count() -> int { return simd_sum(1); }", "0; if (lane < 8) out[lane] = count()"),
    ],
)
def test_branches_that_cannot_be_followed(header, value):
    def run(work, before=""):
        source = f"""
        int lane = thread_index_in_simdgroup; {before}
        out[lane] = {value};
        #if 1
        if (lane < 30) out[lane] += simd_sum(100);
        #endif"""
        header_lines = f"{WORK[work]}\n{header}"
        return launch(source, {}, {"out": (32, "int32")}, 32, header=header_lines, init_value=0)

    check(run("plain"), [[3008] * 8 + [3000] * 22 + [0] * 2])
    jump = "if (lane % 2) { if (lane > 28) return; }"
    check(run("plain", jump), [[2908] * 8 + [2900] * 21 + [0] * 3])
    with pytest.raises(RuntimeError, match="beside atomic_compare_exchange"):
        build(*run("atomic"))


@pytest.mark.parametrize("length", [31, 33, 1000, 1025])
def test_a_sum_over_threadgroups_that_the_grid_does_not_fill(length):
    source = """
    threadgroup float partial[32];
    float sum = x[thread_position_in_grid.y * x_shape[1] + thread_position_in_grid.x];
    for (ushort step = 16; step > 0; step /= 2) sum += simd_shuffle_down(sum, step);
    if (simd_is_first()) partial[simdgroup_index_in_threadgroup] = sum;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (thread_index_in_threadgroup < simdgroups_per_threadgroup) {
        sum = simd_sum(partial[thread_index_in_threadgroup]);
        if (simd_is_first())
            atomic_fetch_add_explicit(&out[thread_position_in_grid.y], sum, memory_order_relaxed);
    }"""
    x = wide(sample(np.random.default_rng(0), (3, length), "int8"))
    outputs = {"out": (3, "float32")}
    options = {"atomic_outputs": True, "init_value": 0}
    check(launch(source, {"x": put(x)}, outputs, (length, 3), 1024, **options), [x.sum(1)])


@pytest.mark.parametrize("dtype", ["int8", "float16", "uint32", "float32", "int64"])
def test_atomics(dtype):
    source = """
    uint i = thread_position_in_grid.x;
    constexpr auto order = memory_order_relaxed;
    atomic_fetch_add_explicit(&out[0], 1, order);
    atomic_fetch_add_explicit(&out[1], 1, order);
    if (i % 2) atomic_fetch_sub_explicit(&out[1], 1, order);
    atomic_fetch_max_explicit(&out[2], i, order);
    atomic_fetch_min_explicit(&out[3], i + 2, order);
    T seen = atomic_load_explicit(&out[4], order);
    while (!atomic_compare_exchange_weak_explicit(&out[4], &seen, seen + 1, order, order)) {}
    if (atomic_exchange_explicit(&out[5], 9, order) == 5)
        atomic_fetch_add_explicit(&out[6], 1, order);
    if constexpr (is_integral_v<T>) {
        atomic_fetch_or_explicit(&out[7], i & 48, order);
        atomic_fetch_and_explicit(&out[7], ~1, order);
        if (i < 3) atomic_fetch_xor_explicit(&out[7], 2, order);
    } else atomic_store_explicit(&out[7], 54, order);"""
    options = {"atomic_outputs": True, "init_value": 5, "template": [("T", getattr(mx, dtype))]}
    results = launch(source, {}, {"out": (9, dtype)}, 100, 48, **options)
    check(results, [[105, 55, 99, 2, 105, 9, 6, 54, 5]])
