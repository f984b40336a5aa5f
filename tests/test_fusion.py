"""Which kernels a program becomes, and that they give its values."""

import numpy as np
import pytest
import wootz
import wootz.core as mx
from support import (
    assert_close,
    assert_equal,
    get,
    kinds,
    on_gpu,
    put,
    run_python,
    sample,
    unfused,
    wide,
)


def layer_norm(xp, x, residual, w):
    x = x + residual
    x = x - x.mean(-1, keepdims=True)
    return x / xp.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w


def softmax(xp, x, axis=-1):
    e = xp.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def group_norm(xp, x, w):
    groups = x.reshape(4, 2, -1)
    groups = (groups - groups.mean(-1, keepdims=True)) / groups.std(-1, keepdims=True)
    return groups.reshape(x.shape) * w[:, None, None]


def adam(xp, p, g, m, v):
    m, v = 0.9 * m + 0.1 * g, 0.999 * abs(v) + 0.001 * g * g
    return p - 1e-3 * m / (xp.sqrt(v) + 1e-8), m, v


def distances(points, centres):
    d = points[:, None, :] - centres[None, :, :]
    return (d * d).sum(-1)


def smooth(u, steps):
    for _ in range(steps):
        u = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


def rotate(xp, x, c):
    low, high = x[..., :32], x[..., 32:]
    return xp.concatenate([low * c - high, low + high * c], -1)


def forces(xp, x):
    offsets = x[None] - x[:, None]
    offsets = offsets - 3 * xp.sin(offsets / 3)
    return (offsets / ((offsets * offsets).sum(-1, keepdims=True) + 1)).sum(1)


PROGRAMS = {
    "forces": (forces, [(300, 3)], ["reduce"] * (1 if on_gpu() else 2)),
    "min-plus product": (
        lambda xp, a, b: (a[:, :, None] + b).min(1),
        [(70, 90), (90, 80)],
        ["reduce"],
    ),
    "softmax of a transpose": (lambda xp, x: softmax(xp, x.T), [(300, 400)], ["map", "row"]),
    "variance of columns": (lambda xp, x: x.var(0), [(3000, 50)], ["reduce", "reduce"]),
    "gelu": (lambda xp, x, b: (x + b) * xp.tanh(0.8 * (x + b)), [(300, 200), (200,)], ["map"]),
    "adam": (adam, [(50_001,)] * 4, ["map"]),
    "siblings": (lambda xp, x: (xp.sin(x), xp.cos(x)), [(1000,)], ["map"]),
    "transposed": (lambda xp, x, y: x.T * 2 + y, [(130, 257), (257, 130)], ["map"]),
    "reshaped": (lambda xp, x, y: (x.T + 1).reshape(6, 10, 7) * y, [(7, 60), (10, 1)], ["map"]),
    "rotate": (rotate, [(9, 5, 64), (5, 32)], ["map"]),
    "dot": (lambda xp, x, y: xp.sqrt(abs((x * y).sum())), [(300_000,)] * 2, ["reduce"]),
    "moments": (lambda xp, x: (x.sum(0), (x * x).sum(0)), [(3000, 200)], ["reduce"]),
    "layer norm": (layer_norm, [(70, 1000), (70, 1000), (1000,)], ["row"]),
    "short layer norm": (layer_norm, [(5000, 3), (5000, 3), (3,)], ["row"]),
    "softmax": (softmax, [(3, 5, 4097)], ["row"]),
    "long softmax": (softmax, [(64, 40_001)], ["row"]),
    "column softmax": (lambda xp, x: softmax(xp, x, 1), [(3, 10, 700)], ["row"]),
    "one long softmax": (softmax, [(500_000,)], ["reduce", "reduce", "map"]),
    "group norm": (group_norm, [(4, 6, 5, 7), (6,)], ["row"]),
    "nearest": (lambda xp, p, c: distances(p, c).min(1), [(2000, 16), (61, 16)], ["reduce"]),
    "far nearest": (lambda xp, p, c: distances(p, c).min(1), [(500, 40), (61, 40)], ["reduce"] * 2),
    "dense layer": (
        lambda xp, x, w, b: xp.tanh(x @ w + b),
        [(2, 50, 40), (40, 70), (70,)],
        ["matmul"],
    ),
}


@pytest.mark.each_target
@pytest.mark.parametrize("name", PROGRAMS)
def test_kernels_and_values(name):
    program, shapes, expected_kinds = PROGRAMS[name]
    rng = np.random.default_rng(0)
    inputs = [sample(rng, shape, "float32") for shape in shapes]
    results, expected = program(mx, *map(put, inputs)), program(np, *map(wide, inputs))
    assert kinds(results) == expected_kinds
    before = mx.counters().kernels_launched
    mx.eval(results)
    assert mx.counters().kernels_launched - before == len(expected_kinds)
    pairs = (
        zip(results, expected, strict=True) if isinstance(results, tuple) else [(results, expected)]
    )
    for result, right in pairs:
        assert_close(result, right, 64)


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize(
    ("shape", "step"),
    [
        ((700, 1001), lambda u: smooth(u, 1)),
        ((100_000, 16), lambda u: smooth(u, 1)),
        ((1_000_003,), lambda u: 0.5 * u[:-7] + 0.25 * u[3:-4] + 0.25 * u[7:]),
        ((300, 40, 60), lambda u: u[:-2, 1:, 1:] * 0.5 + u[2:, :-1, 1:] * 0.25 - u[1:-1, 1:, :-1]),
    ],
)
def test_steps_of_a_stencil_share_kernels(shape, step, dtype):
    u = put(sample(np.random.default_rng(0), shape, dtype), dtype)
    with unfused():
        expected = get(step(step(step(step(u)))))
    result = step(step(step(step(u))))
    assert len(kinds(result)) <= 2 if on_gpu() else kinds(result) == ["chain"]
    assert_equal(result, expected)


def test_without_fusion_each_primitive_is_a_kernel():
    x = put(np.ones((4, 8)))
    with unfused():
        assert kinds(softmax(mx, x)) == ["reduce", "map", "map", "reduce", "map"]
    program = "import wootz.core as mx; print(len(mx.planned_kernels(mx.array([1.0]) * 2 + 1)))"
    assert run_python("-c", program, WOOTZ_FUSION="0") == "2\n"


@pytest.mark.parametrize("width", [16, 200])
def test_a_reduced_broadcast_is_never_stored(width):
    points, centres = put(np.ones((4000, width))), put(np.ones((64, width)))
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    difference = points[:, None] - centres
    mx.eval((difference * difference).sum(-1).min(1), abs(difference).max(0))
    assert mx.get_peak_memory() - before < difference.nbytes / 4


def test_a_held_intermediate_is_stored_by_the_same_kernel():
    x = put(np.arange(100))
    held = x * 2
    result = held + 1
    assert kinds(result) == ["map"]
    mx.eval(result)
    assert kinds(held) == []
    assert_equal(held, np.arange(100) * 2)


def test_a_slice_of_a_computed_value_computes_only_the_slice():
    (kernel,) = mx.planned_kernels(mx.exp(put(np.ones((100, 100))))[3])
    assert (kernel.bytes_read, kernel.bytes_written) == (400, 400)


def test_views_need_no_kernel():
    x = put(np.ones((4, 6)))
    assert (
        kinds(x.T, x[::-1, 1], x.reshape(2, 12), mx.broadcast_to(x, (2, 4, 6)), mx.contiguous(x))
        == []
    )
    assert kinds(x.T.reshape(24)) == kinds(mx.contiguous(x.T)) == ["map"]


def test_a_long_chain_is_split_and_needs_no_stack():
    x = put(np.zeros(4), "int32")
    for _ in range(200_000):
        x = x + 1
    assert 100 < len(kinds(x)) < 2000
    assert x.tolist() == [200_000] * 4


def test_a_new_scalar_plans_nothing_and_a_new_size_compiles_nothing():
    def step(rate, n):
        assert_equal(put(np.ones((n, 8))) * rate + 1, np.full((n, 8), rate + 1))

    step(2, 100)
    before = mx.counters()
    step(3, 100)
    assert mx.counters().plans_made == before.plans_made
    step(3, 101)
    assert mx.counters().kernels_compiled == before.kernels_compiled


def test_explain(capsys):
    x = put(np.ones((100, 250)))
    y = softmax(mx, x)
    wootz.explain(y)
    device = "gpu" if on_gpu() else "cpu"
    assert capsys.readouterr().out.splitlines() == [
        "1 kernel",
        f"  1. row on {device}, 100 rows of 250: reads 100 kB, writes 100 kB",
        "     max subtract exp sum divide",
    ]
    wootz.explain(y, source=True)
    assert ("__global__" if on_gpu() else "for each element") in capsys.readouterr().out
    assert kinds(y) == ["row"]


@pytest.mark.parametrize("dtype", ["int16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(400_003, 6), (2_401, 1_000), (61, 40_003)])
def test_inputs_that_are_large_enough_to_prefetch(shape, dtype):
    values = np.random.default_rng(0).integers(-3, 4, shape).astype(dtype)
    x = put(values, dtype)
    for program in (
        lambda a: a * a[::-1] + a,
        lambda a: a.T[:, ::-1] + a.reshape(a.T.shape),
        lambda a: (a * a).sum(0),
        lambda a: (a * a).sum(1),
        lambda a: a - a.max(1, keepdims=True),
    ):
        np.testing.assert_array_equal(get(program(x)), program(values))


def test_the_layers_of_a_growing_sequence_share_their_plans():
    def step(caches, x, position):
        for cache in caches:
            for _ in range(6):
                x = mx.tanh(x * 0.5 + 0.25)
            cache[position] = x
            x = x + cache[: position + 1].mean(0)
        return x

    caches, x = [put(np.zeros((64, 8))) for _ in range(40)], put(np.ones(8))
    mx.eval(step(caches, x, 0))
    copies = [mx.array(cache) for cache in caches]
    expected = get(step(copies, x, 1))
    before = mx.counters()
    assert_close(step(caches, x, 1), expected)
    # One for the first layer, one for all that are between, and one for the end; and none is large.
    assert 2 <= mx.counters().plans_made - before.plans_made <= 4


@pytest.mark.parametrize("order", [(1, 0), (2, 0, 1), (0, 2, 1), (3, 1, 0, 2)])
def test_a_map_of_transposed_arrays_keeps_their_order(order):
    values = sample(np.random.default_rng(0), (1, 5, 37, 50)[-len(order) :], "float32")
    turned, x = values.transpose(order), put(values).transpose(order)
    row = np.arange(turned.shape[-1], dtype=np.float32)
    shifted, halved = x + put(row), (x * x).astype(mx.float16)
    mx.eval(shifted, halved)
    assert_equal(shifted, turned + row)
    assert_equal(halved, (turned * turned).astype(np.float16))
    assert np.asarray(shifted).transpose(np.argsort(order)).flags.c_contiguous
    # Whatever reads them next finds the same values.
    assert_equal(shifted.reshape(-1), (turned + row).reshape(-1))
    assert_equal(mx.sort(shifted, -1), np.sort(turned + row, -1))
    assert np.asarray(mx.contiguous(x * 2)).flags.c_contiguous
    assert_equal(x[..., 1:] - x[..., :-1], np.diff(turned))
    doubled = x * 2
    first = doubled[0]
    mx.eval(doubled, first)
    assert_equal(first, turned[0] * 2)


def test_the_borders_of_a_padded_image_do_not_have_its_colours_stored():
    image = np.random.default_rng(0).integers(0, 256, (1100, 1100, 3), np.uint8)

    def grey(xp, pixels):
        x = pixels.astype(xp.float32) / 256
        return xp.pad(x[..., 0] + 2 * x[..., 1] + x[..., 2], 2, mode="edge")

    padded = grey(mx, put(image, "uint8"))
    assert sum(kernel.bytes_written for kernel in mx.planned_kernels(padded)) < 2 * padded.nbytes
    assert_equal(padded, grey(np, image))
