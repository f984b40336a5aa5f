"""Attention, against NumPy in float64."""

import dataclasses

import numpy as np
import pytest
import wootz.core as mx
from support import (
    FLOATS,
    assert_close,
    assert_equal,
    get,
    kinds,
    on_gpu,
    put,
    run_python,
    sample,
    wide,
)

attend = mx.fast.scaled_dot_product_attention


@dataclasses.dataclass
class Case:
    queries: int
    keys: int
    depth: int = 64
    width: int = 0
    heads: tuple = (2, 2)
    batch: int = 1
    # "causal", or the kind of an array: "bool", "additive" or "padding".
    mask: str = ""
    window: int = -1
    sinks: bool = False

    def __str__(self):
        return "-".join(str(value) for value in dataclasses.astuple(self)).replace(" ", "")

    def draw(self, dtype):
        """The operands and the options, in NumPy."""
        rng = np.random.default_rng(self.queries * self.keys)
        heads, shared = self.heads
        q = sample(rng, (self.batch, heads, self.queries, self.depth), dtype)
        k = sample(rng, (self.batch, shared, self.keys, self.depth), dtype)
        v = sample(rng, (self.batch, shared, self.keys, self.width or self.depth), dtype)
        options = {"scale": 2 * self.depth**-0.5, "window_size": self.window}
        if self.mask == "causal":
            options["mask"] = "causal"
        elif self.mask == "bool":
            options["mask"] = rng.random((heads, self.queries, self.keys)) < 0.7
            options["mask"][0, self.queries // 2] = False
        elif self.mask == "additive":
            biases = sample(rng, (self.batch, 1, self.queries, self.keys), dtype)
            options["mask"] = np.where(biases < -1, -np.inf, biases)
        elif self.mask == "padding":
            starts = np.linspace(0.7 * self.keys, 0, self.batch).reshape(-1, 1, 1, 1)
            options["mask"] = np.arange(self.keys) >= starts
        if self.sinks:
            options["sinks"] = 4 * sample(rng, heads, dtype)
        return [q, k, v], options


def on_device(options, dtype):
    def move(x):
        return put(x, "bool_" if x.dtype == bool else dtype) if isinstance(x, np.ndarray) else x

    return {name: move(value) for name, value in options.items()}


def shared_heads(x, like):
    return np.repeat(wide(x), like.shape[1] // x.shape[1], axis=1)


def weights_of(q, k, scale, mask=None, window_size=-1, sinks=None):
    """The weights of the keys, and then that of the sink."""
    scores = scale * wide(q) @ shared_heads(k, q).swapaxes(2, 3)
    queries, keys = scores.shape[2:]
    ahead = np.arange(keys) - np.arange(keys - queries, keys)[:, None]
    if isinstance(mask, str):
        mask = ahead <= 0
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if window_size > 0:
        scores = np.where(abs(ahead) < window_size, scores, -np.inf)
    last = -np.inf if sinks is None else wide(sinks)[:, None, None]
    scores = np.concatenate([scores, np.broadcast_to(last, (*scores.shape[:3], 1))], axis=3)
    largest = scores.max(3, keepdims=True)
    weights = np.exp(scores - np.where(np.isneginf(largest), 0, largest))
    return weights / np.maximum(weights.sum(3, keepdims=True), 1)


def expected(q, k, v, **options):
    return weights_of(q, k, **options)[..., :-1] @ shared_heads(v, q)


def expected_gradients(q, k, v, cotangent, **options):
    weights = weights_of(q, k, **options)
    of_keys, cotangent = weights[..., :-1], wide(cotangent)
    d_weights = cotangent @ shared_heads(v, q).swapaxes(2, 3)
    mean = (of_keys * d_weights).sum(3, keepdims=True)
    d_scores = options["scale"] * of_keys * (d_weights - mean)

    def over_group(x):
        return x.reshape(*k.shape[:2], -1, *x.shape[2:]).sum(2)

    return [
        d_scores @ shared_heads(k, q),
        over_group(d_scores.swapaxes(2, 3) @ wide(q)),
        over_group(of_keys.swapaxes(2, 3) @ cotangent),
        -(weights[..., -1:] * mean).sum((0, 2, 3)),
    ]


def roundings(dtype):
    """Scores of about 10 carry that many roundings into a weight, unless their sums are wider."""
    return 1 if "16" in dtype else 32


def result_of(operands, options, dtype):
    return attend(*(put(x, dtype) for x in operands), **on_device(options, dtype))


def check(operands, options, dtype):
    out = result_of(operands, options, dtype)
    assert out.dtype == getattr(mx, dtype)
    assert_close(out, expected(*operands, **options), roundings(dtype))


def gradients_of(operands, cotangent, options, dtype):
    """Of q, k and v, and of the sinks if there are any."""
    options = on_device(options, dtype)
    primals = [put(x, dtype) for x in operands]
    if "sinks" in options:
        primals.append(options.pop("sinks"))

    def function(q, k, v, sinks=None):
        return attend(q, k, v, sinks=sinks, **options)

    return mx.vjp(function, primals, [put(cotangent, dtype)])[1]


def cotangent_for(operands, dtype):
    q, _, v = operands
    return sample(np.random.default_rng(1), (*q.shape[:3], v.shape[3]), dtype)


def check_gradients(operands, options, dtype):
    cotangent = cotangent_for(operands, dtype)
    ours = gradients_of(operands, cotangent, options, dtype)
    theirs = expected_gradients(*operands, cotangent, **options)
    for got, wanted in zip(ours, theirs, strict=False):
        assert got.dtype == getattr(mx, dtype)
        assert_close(got, wanted, 2 * roundings(dtype), max(abs(wanted).max(), 1))


CASES = [
    Case(1, 1, 1),
    Case(129, 129, mask="causal"),
    Case(127, 257, 128, heads=(6, 2), mask="causal", sinks=True),
    Case(200, 70, 40, 24, mask="causal"),
    Case(65, 191, 7, 33, batch=2, mask="bool"),
    Case(130, 256, 80, heads=(2, 1), mask="bool"),
    Case(150, 300, heads=(2, 1), batch=2, mask="additive", window=140),
    Case(70, 500, batch=2, mask="padding"),
    Case(300, 330, 96, mask="causal", window=37),
    Case(70, 2100, heads=(1, 1), mask="causal", sinks=True),
    Case(2100, 40, 16, heads=(1, 1)),
    Case(66, 130, 192, 128, heads=(1, 1), mask="causal"),
    Case(66, 130, 256, heads=(1, 1), mask="additive"),
    Case(20, 70, 576, 264, heads=(4, 1)),
    # Decoding, on each side of each change of kernel.
    Case(1, 1023, 128, heads=(8, 2)),
    Case(1, 1025, heads=(3, 3), batch=2, mask="padding", sinks=True),
    Case(3, 2500, 128, heads=(4, 1), mask="causal", window=1500),
    Case(1, 700, 256, heads=(5, 1)),
    Case(13, 777, 21, 5, mask="additive"),
    Case(2, 130, heads=(8, 1), mask="bool"),
    Case(1, 40, heads=(130, 1)),
    *(Case(rows, 600, heads=(1, 1), mask="causal") for rows in (17, 32, 33, 64, 65)),
]


# On a GPU each pair compiles its own kernels, so the dtypes take turns.
EACH_CASE = [
    pytest.param(case, dtype, id=f"{case}-{dtype}")
    for i, case in enumerate(CASES)
    for dtype in ([FLOATS[i % 2], FLOATS[2 + (i % 3 == 0)]] if on_gpu() else FLOATS)
]
MANY_ROWS = Case(190, 140, 16, heads=(8, 8), batch=44)
each_path = pytest.mark.parametrize("queries", [2, 150])
two_dtypes = pytest.mark.parametrize("dtype", ["bfloat16", "float32"])


@pytest.fixture
def portable(monkeypatch):
    monkeypatch.setenv("WOOTZ_GEMM", "portable")


@pytest.mark.each_target
@pytest.mark.parametrize(("case", "dtype"), EACH_CASE)
def test_values(case, dtype):
    check(*case.draw(dtype), dtype)


@pytest.mark.each_target
@pytest.mark.parametrize(("case", "dtype"), EACH_CASE)
def test_gradients(case, dtype):
    check_gradients(*case.draw(dtype), dtype)


@pytest.mark.gpu
@pytest.mark.parametrize("case", [*CASES[2::3], MANY_ROWS], ids=str)
def test_half_types_without_wgmma(case, portable):
    check(*case.draw("bfloat16"), "bfloat16")
    check_gradients(*case.draw("bfloat16"), "bfloat16")


@two_dtypes
def test_more_tiles_than_the_device_runs_at_once(dtype):
    check(*MANY_ROWS.draw(dtype), dtype)
    check_gradients(*MANY_ROWS.draw(dtype), dtype)


VIEWS = {
    "cache": lambda x: x[:, 1:3, 5:-9, :64],
    "positions_first": lambda x: x.reshape(2, -1, 4, 72).swapaxes(1, 2)[:, :2, 14:, 8:],
    "unaligned": lambda x: x[:, :2, 14:, 1:65],
    "reversed": lambda x: x[::-1, 1::-1, :13:-1, :64],
    "broadcast": lambda x: (mx if isinstance(x, mx.array) else np).broadcast_to(
        x[:1, :1, 14:, :64], (2, 2, x.shape[2] - 14, 64)
    ),
}


@two_dtypes
@each_path
@pytest.mark.parametrize("name", VIEWS)
def test_views_are_read_in_place(name, queries, dtype):
    rng, view = np.random.default_rng(0), VIEWS[name]
    wholes = [
        sample(rng, (2, 4, length + 14, 72), dtype) for length in (queries, 200, 200, queries)
    ]
    *operands, cotangent = (view(put(x, dtype)) for x in wholes)
    options = {"scale": 0.2, "mask": "causal"}
    out = attend(*operands, **options)
    assert kinds(out) == ["attention"]
    assert_close(out, expected(*map(view, wholes[:3]), **options), roundings(dtype))
    ours = mx.vjp(lambda *each: attend(*each, **options), operands, [cotangent])[1]
    for got, wanted in zip(ours, expected_gradients(*map(view, wholes), **options), strict=False):
        assert_close(got, wanted, 2 * roundings(dtype))


def test_features_that_are_not_adjacent_and_masks_of_any_rank():
    (q, k, v), _ = Case(5, 9).draw("float32")
    ours = [put(x.swapaxes(2, 3).copy()).swapaxes(2, 3) for x in (q, k, v)]
    for shape in [(), (9,), (5, 1), (2, 1, 9), (1, 2, 5, 9)]:
        mask = sample(np.random.default_rng(0), shape, "float32")
        assert_close(
            attend(*ours, scale=0.1, mask=put(mask)), expected(q, k, v, scale=0.1, mask=mask), 32
        )


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@each_path
@pytest.mark.parametrize("step", [-1 / 8, 1 / 16, 1 / 8, 16])
def test_scores_that_keep_growing_or_falling(step, queries, dtype):
    """Each key's score is exactly `step` above that of the key before."""
    (q, k, v), _ = Case(queries, 1100).draw(dtype)
    q[...], k[...] = 0, 0
    q[..., 0], k[..., 0] = np.sign(step), np.arange(1100)
    check([q, k, v], {"scale": abs(step), "mask": "causal"}, dtype)
    cotangent = cotangent_for([q, k, v], dtype)
    ours = gradients_of([q, k, v], cotangent, {"scale": abs(step)}, dtype)
    assert_close(
        ours[2], expected_gradients(q, k, v, cotangent, scale=abs(step))[2], 2 * roundings(dtype)
    )


@two_dtypes
@each_path
def test_rows_under_the_most_negative_number_are_uniform(queries, dtype):
    operands, options = Case(queries, 300, mask="additive").draw(dtype)
    options["mask"][:, :, 1] = mx.finfo(getattr(mx, dtype)).min
    check(operands, options, dtype)
    check_gradients(operands, options, dtype)


@pytest.mark.each_target
@two_dtypes
@each_path
def test_nan_spoils_only_the_rows_that_see_it(queries, dtype):
    (q, k, v), options = Case(queries, 1100, mask="bool").draw(dtype)
    q[0, 0, 0, 3] = k[0, 1, 700, 5] = np.nan
    options["mask"][1, :, 700] = np.arange(queries) % 2
    check([q, k, v], options, dtype)
    v[...] = np.nan
    assert_equal(result_of([q, k, v], options, dtype)[0, 0, queries // 2], np.zeros(64))


def test_the_gradient_of_an_additive_mask():
    operands, options = Case(5, 9, heads=(4, 2), mask="additive", window=2, sinks=True).draw(
        "float64"
    )
    cotangent, mask = cotangent_for(operands, "float64"), options.pop("mask")
    direction = sample(np.random.default_rng(2), mask.shape, "float64")
    qkv, ours = [put(x, "float64") for x in operands], on_device(options, "float64")
    _, (gradient,) = mx.vjp(
        lambda mask: attend(*qkv, mask=mask, **ours),
        [put(mask, "float64")],
        [put(cotangent, "float64")],
    )
    above, below = (
        expected(*operands, mask=mask + step * direction, **options) for step in (1e-6, -1e-6)
    )
    slope = ((above - below) * cotangent).sum() / 2e-6
    assert (get(gradient) * direction).sum() == pytest.approx(slope, rel=1e-6)


@pytest.mark.parametrize("scale", [-0.25, 0, 1e-60])
def test_any_scale(scale):
    operands, options = Case(2, 9, mask="causal").draw("float32")
    check(operands, options | {"scale": scale}, "float32")


@pytest.mark.parametrize(
    "case", [Case(0, 3), Case(3, 0), Case(3, 3, batch=0), Case(3, 3, heads=(0, 1))], ids=str
)
def test_empty_operands(case):
    operands, options = case.draw("float32")
    assert_equal(result_of(operands, options, "float32"), np.zeros(operands[0].shape))


def test_no_features():
    (q, k, v), _ = Case(2, 9).draw("float32")
    check([q[..., :0], k[..., :0], v], {"scale": 1}, "float32")
    assert attend(put(q), put(k), put(v[..., :0]), scale=1).shape == (1, 2, 2, 0)


def test_dtypes_promote():
    half, single, whole = (
        mx.ones((1, 1, 2, 4), dtype) for dtype in (mx.float16, mx.float32, mx.int32)
    )
    assert attend(half, single, half, scale=1).dtype == mx.float32
    assert attend(half, half, whole, scale=1, mask=whole[..., :2]).dtype == mx.float16


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"q": mx.ones((4, 3, 8))}, "the axes"),
        ({"q": mx.ones((2, 4, 3, 8))}, "one batch size"),
        ({"q": mx.ones((1, 4, 3, 7))}, "as many features"),
        ({"q": mx.ones((1, 3, 3, 8))}, "a multiple"),
        ({"v": mx.ones((1, 2, 6, 8))}, "the same heads and positions"),
        ({"v": mx.ones((1, 2, 5, 8), mx.complex64)}, "real floats"),
        ({"mask": "casual"}, "'causal' or an array"),
        ({"mask": mx.ones((3, 4))}, "must broadcast"),
        ({"mask": mx.ones((3, 5), mx.float64)}, "must promote"),
        ({"sinks": mx.ones(2)}, "a sink for each of 4 heads"),
        ({"window_size": 0}, "must be positive"),
    ],
)
def test_errors(changes, message):
    arguments = {"q": mx.ones((1, 4, 3, 8)), "k": mx.ones((1, 2, 5, 8)), "v": mx.ones((1, 2, 5, 8))}
    with pytest.raises(ValueError, match=f"scaled_dot_product_attention: .*{message}"):
        attend(**(arguments | changes), scale=1)


def test_no_scores_are_stored():
    x = put(np.ones((1, 1, 8192, 64)))
    mx.reset_peak_memory()
    before = mx.get_peak_memory()
    mx.eval(mx.vjp(lambda x: attend(x, x, x, scale=1, mask="causal"), [x], [x]))
    assert mx.get_peak_memory() - before < 8192**2 * 4 / 4


@two_dtypes
@pytest.mark.parametrize(
    "case", [Case(1, 3000, heads=(7, 1)), Case(200, 3000, heads=(7, 1))], ids=str
)
def test_the_same_bits_on_every_run(case, dtype):
    operands, options = case.draw(dtype)
    first = get(result_of(operands, options, dtype))
    # What another kernel leaves in working memory must not matter.
    mx.eval(
        result_of([np.full_like(x, np.nan) for x in Case(200, 3000).draw(dtype)[0]], options, dtype)
    )
    assert_equal(result_of(operands, options, dtype), first)


@pytest.mark.cpu
def test_the_same_bits_with_any_number_of_threads():
    program = """
import hashlib, numpy as np, wootz.core as mx
mx.set_default_device(mx.cpu)
x = mx.array(np.random.default_rng(0).standard_normal((1, 1, 2200, 16)))
def attend(q, k):
    return mx.fast.scaled_dot_product_attention(q, k, k, scale=1, mask="causal")
for q in (x, x[:, :, :1]):
    outs, gradients = mx.vjp(attend, [q, x], [q])
    print([hashlib.md5(np.array(each)).hexdigest() for each in (*outs, *gradients)])
"""
    assert len({run_python("-c", program, WOOTZ_NUM_THREADS=count) for count in "135"}) == 1


@pytest.mark.cpu
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
def test_a_growing_cache_needs_one_gpu_kernel(architecture, tmp_path, monkeypatch):
    monkeypatch.setenv("WOOTZ_CACHE_DIR", str(tmp_path))
    q, cache = put(np.ones((1, 8, 1, 64)), "bfloat16"), put(np.ones((1, 2, 20000, 64)), "bfloat16")
    results = [
        attend(q, cache[:, :, :n], cache[:, :, :n], scale=1, mask=put(np.ones(n), "bool_"))
        for n in (1, 2, 255, 256, 4097, 20000)
    ]
    assert mx.precompile(results, architecture=architecture) == 1


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("case", "dtype", "architecture"),
    [
        (Case(130, 200, 80, mask="additive"), "float16", "sm_90a"),
        (Case(2100, 40, 16, heads=(1, 1)), "bfloat16", "sm_90a"),
        (Case(130, 200, 32, mask="bool"), "bfloat16", "sm_80"),
        (Case(3, 200, 21, 5, mask="additive"), "float32", "sm_80"),
        (Case(20, 70, 80, heads=(1, 1)), "float64", "sm_80"),
    ],
    ids=str,
)
def test_gpu_kernels_compile(case, dtype, architecture, tmp_path, monkeypatch):
    monkeypatch.setenv("WOOTZ_CACHE_DIR", str(tmp_path))
    operands, options = case.draw(dtype)
    gradients = gradients_of(operands, cotangent_for(operands, dtype), options, dtype)
    assert mx.precompile(gradients, architecture=architecture) >= 4
