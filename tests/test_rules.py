"""Each primitive's rules, to the second order. A C++ test checks that none is left out."""

import re
from pathlib import Path

import numpy as np
import pytest
import wootz.core as mx
from derivatives import assert_near, check_rules, check_vmap
from support import assert_close, assert_equal, get, kinds, put, sample

TABLE = (Path(__file__).parent.parent / "include/wootz/elementwise.def").read_text()
OPS = re.findall(r"^WOOTZ_OP\(\w+, +(\w+), +(\d), (?:Same|Float|Rounds)", TABLE, re.MULTILINE)
RNG = np.random.default_rng(0)
PICKS = mx.array([[2, 0, -1], [2, 2, 1]])


def named(**cases):
    return pytest.mark.parametrize("case", cases.values(), ids=cases.keys())


@pytest.mark.parametrize(("name", "arity"), OPS)
def test_elementwise(name, arity):
    rng, low = np.random.default_rng(1), 1.1 if name == "arccosh" else 0.1
    shapes = [(2, 3), (3,)][: int(arity)]
    op = mx.round if name == "rint" else getattr(mx, name)
    check_rules(op, *(put(rng.uniform(low, low + 0.8, shape), "float64") for shape in shapes))


COMPLEX = "abs conj real imag negative sqrt exp expm1 log log1p sin cos tan tanh arcsin arccos "
COMPLEX += "arctan arcsinh arccosh arctanh multiply divide power matmul"


@pytest.mark.parametrize("name", COMPLEX.split())
def test_complex(name):
    # Points on the real axis, where the formulas for complex functions branch, and off it.
    z = put([[0.3, 0.5 + 0.2j], [0.4 - 0.6j, 0.7]], "complex64") + (name == "arccosh")
    binary = name in ("multiply", "divide", "power", "matmul")
    check_rules(getattr(mx, name), *[z, z.T + 1][: 1 + binary], oracle=getattr(np, name))


def test_kinks_and_zeros():
    def slope(fun, *values):
        return mx.grad(lambda x: fun(x).sum())(put(values)).tolist()

    assert slope(lambda x: mx.maximum(x, 0), -1, 0, 1) == [0, 0, 1]
    assert slope(mx.abs, -2, 0, 2) == [-1, 0, 1]
    assert slope(mx.max, 3, 1, 3) == [0.5, 0, 0.5]
    assert slope(mx.prod, 2, 0, 3) == [0, 6, 0]
    assert slope(mx.cumprod, 2, 0, 3) == [1, 8, 0]
    assert slope(lambda x: x**0.0, 0, 2) == [0, 0]
    assert slope(lambda x: 0.0**x, 1, 2) == [0, 0]
    assert slope(lambda x: mx.logaddexp(x, -np.inf), -np.inf, 1) == [0.5, 1]
    assert slope(lambda x: mx.logcumsumexp(x)[-1], -np.inf, 0, 0) == [0, 0.5, 0.5]
    assert slope(lambda x: mx.ones(1).at[mx.array([0, 0, 0])].multiply(x), 2, 0, 3) == [0, 6, 0]


def assigned(a, key, value):
    a = mx.array(a)
    a[key] = value
    return a


@named(
    where=(lambda a, b: mx.where(a > 0, a, b), (2, 3), (3,)),
    transpose=(lambda a: a.transpose(2, 0, 1).reshape(4, 6), (2, 3, 4)),
    broadcast=(lambda a: mx.broadcast_to(a, (2, 3, 4)), (3, 1)),
    slices=(lambda a: a[::-1, 1:4] * a[:, ::2], (3, 5)),
    split=(lambda a: a[:, :2] * a[:, 4:], (3, 6)),
    stencil=(lambda a: a[1:, 1:] * a[:-1, :-1] + a.sum(), (4, 5)),
    windows=(lambda a: mx.as_strided(a, (3, 2, 3, 3), (14, -2, 7, 1), 2), (7, 7)),
    sliding=(lambda a: mx.as_strided(a, (2, 7), (1, 1)), (9,)),
    concatenate=(lambda a, b: mx.concatenate([a, b, a], 1), (2, 3), (2, 1)),
    slice_update=(lambda a, b: assigned(a, np.s_[1:, ::-2], b), (3, 4), (2,)),
    pad=(lambda a: mx.pad(a, 2, "edge") + mx.pad(a, 2), (2, 3)),
    sum=(lambda a: a.sum((0, 2)), (2, 3, 4)),
    prod=(lambda a: a.prod((0, 2), keepdims=True), (2, 3, 5)),
    extremes=(lambda a: a.max(0) * a.min(1)[:, None], (3, 4)),
    softmax=(lambda a: mx.softmax(a, 0) * mx.logsumexp(a, 1, keepdims=True), (3, 4)),
    layer_norm=(lambda x, w, b: mx.fast.layer_norm(x, w, b, 1e-5), (2, 5), (5,), (5,)),
    rope=(lambda x: mx.fast.rope(x, 4, traditional=False, base=9, scale=1, offset=2), (1, 3, 6)),
    take=(lambda a: a[:, PICKS], (2, 3, 2)),
    take_along_axis=(lambda a: mx.take_along_axis(a, mx.argsort(a, 0)[:2], 0), (3, 4)),
    assign=(lambda a, b: assigned(a, np.s_[:, PICKS], b), (2, 4), (2, 2, 3)),
    scatter_add=(lambda a, b: a.at[PICKS].add(b), (4, 2), (2, 3, 2)),
    scatter_multiply=(lambda a, b: a.at[PICKS].multiply(b), (4,), (2, 3)),
    scatter_maximum=(lambda a, b: a.at[PICKS].maximum(b), (4,), (2, 3)),
    scatter_minimum=(lambda a, b: a.at[PICKS].minimum(b), (4,), (2, 3)),
    sort=(lambda a: mx.sort(a, 0), (5, 2)),
    partition=(lambda a: mx.partition(a, 20)[..., 20] + mx.topk(a, 3).sum(-1), (2, 70)),
    hadamard=(mx.hadamard_transform, (2, 24)),
)
def test_rearrangements_and_reductions(case):
    check_rules(*case)


@pytest.mark.parametrize("name", ["cumsum", "cumprod", "cummax", "cummin", "logcumsumexp"])
@pytest.mark.parametrize(("reverse", "inclusive"), [(False, True), (True, False)])
def test_scans(name, reverse, inclusive):
    def scan(a):
        y = getattr(mx, name)(a, 1, reverse=reverse, inclusive=inclusive)
        # The last of a reverse, exclusive scan is the identity, which may be infinite.
        return y if inclusive else y[:, :-1]

    check_rules(scan, (2, 5))


@named(
    gather=(lambda a, i: a[:, i], (2, 3), PICKS),
    scatter=(lambda a, i, b: a.at[:, i].add(b), (2, 3), PICKS, (2, 2, 3)),
    positions=(lambda a: mx.argsort(a, 0) + mx.argmax(a, 0), (3, 4)),
    search=(lambda a, b: mx.searchsorted(mx.sort(a), b), (5,), (2, 3)),
    experts=(lambda a, b, i: mx.gather_mm(a, b, i, i[::-1]), (3, 2, 4), (3, 4, 2), PICKS),
    random=(lambda key: mx.random.normal((3,), key=key), mx.random.key(1)),
)
def test_vmap_over_integers(case):
    fun, *given = case
    arguments = [x if isinstance(x, mx.array) else put(RNG.standard_normal(x)) for x in given]
    check_vmap(lambda *each: [fun(*each)], arguments)


def masked(a, b, out, lhs, rhs):
    return mx.block_masked_mm(a, b, 32, out, lhs, rhs)


KEEP = mx.array([[True, False], [True, True]])
SEGMENTS = mx.array([[0, 3], [2, 5], [4, 4]])


@named(
    matrices=(mx.matmul, (3, 4), (4, 2)),
    vectors=(lambda a, b, c: (a @ b) @ c, (3,), (3, 4), (4,)),
    transposed=(lambda a, b: a.T @ b.T, (4, 3), (2, 4)),
    shared_weight=(lambda c, a, b: mx.addmm(c, a, b.T, 2, 3), (5,), (2, 3, 4), (5, 4)),
    broadcast_batches=(mx.matmul, (2, 1, 3, 4), (3, 4, 2)),
    bool_masks=(lambda a, b: masked(a, b.T, KEEP, KEEP.T, ~KEEP), (2, 40, 33), (35, 33)),
    float_masks=(masked, (40, 33), (33, 35), (2, 2), (1, 2), KEEP.astype(mx.float64)),
    few_rows_per_expert=(
        lambda a, b: mx.gather_mm(a, b.swapaxes(1, 2), None, PICKS),
        (3, 1, 5),
        (4, 6, 5),
    ),
    gathered=(lambda a, b: mx.gather_mm(a, b, PICKS, PICKS[::-1]), (3, 1, 5), (4, 5, 6)),
    gathered_left=(lambda a, b: mx.gather_mm(a, b, PICKS), (3, 6, 5), (5, 1)),
    segmented=(lambda a, b: mx.segmented_mm(a, b, SEGMENTS), (3, 5), (5, 2)),
)
def test_products(case):
    check_rules(*case)


def test_a_masked_products_gradients_skip_its_blocks():
    b = np.ones((64, 64))
    b[:32, 32:] = np.nan
    gradients = mx.grad(lambda a, b: masked(a, b, None, None, KEEP).sum(), (0, 1))(
        mx.ones((3, 64)), put(b)
    )
    assert kinds(gradients).count("matmul") == 2
    assert_equal(gradients[0], np.tile(np.repeat([32, 64], 32), (3, 1)))
    assert_equal(gradients[1], np.where(np.isnan(b), 0, 3))


@named(
    conv1d=(lambda x, w: mx.conv1d(x, w, 2, 1, 2, groups=2), (2, 9, 4), (6, 3, 2)),
    conv2d=(lambda x, w: mx.conv2d(x, w, (1, 2), 1), (2, 4, 5, 2), (3, 3, 2, 2)),
    transposed=(
        lambda x, w: mx.conv_transpose2d(x, w, 2, 1, output_padding=1),
        (1, 3, 3, 2),
        (2, 3, 3, 2),
    ),
)
def test_convolutions(case):
    check_rules(*case)


@pytest.mark.parametrize("n", [6, 7])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "fft2", "rfft2"])
def test_fourier_transforms(name, n):
    dtype = "float32" if name.startswith("r") else "complex64"
    size = {"s": (3, n)} if name.endswith("2") else {"n": n, "axis": 0}
    check_rules(
        lambda a: getattr(mx.fft, name)(a, **size),
        put(sample(RNG, (5, 4), dtype), dtype),
        oracle=lambda a: getattr(np.fft, name)(
            a, **size, **({"axes": (0, 1)} if "s" in size else {})
        ),
    )


def attend(q, k, v, mask=None, sinks=None):
    return mx.fast.scaled_dot_product_attention(q, k, v, scale=0.6, mask=mask, sinks=sinks)


QKV = (2, 4, 3, 4), (2, 2, 5, 4), (2, 2, 5, 3)


@named(
    causal=(lambda q, k, v: attend(q, k, v, "causal"), *QKV),
    additive=(attend, *QKV, (3, 5)),
    sinks=(lambda q, k, v, sinks: attend(q, k, v, mx.tri(3, 5, dtype=mx.bool_), sinks), *QKV, (4,)),
)
def test_attention(case):
    check_rules(*case)


def test_the_gradient_of_attention_stores_no_scores():
    q = put(np.ones((1, 2, 512, 16)))
    gradients = mx.grad(lambda *qkv: attend(*qkv, "causal").sum(), (0, 1, 2))(q, q, q)
    assert max(kernel.bytes_written for kernel in mx.planned_kernels(gradients)) <= 3 * q.nbytes


@pytest.mark.parametrize("transpose", [True, False])
@pytest.mark.parametrize("indices", [(None, None), (PICKS, PICKS[::-1])], ids=["plain", "gathered"])
def test_quantized_products(transpose, indices):
    w, scales, biases = mx.quantize(put(RNG.standard_normal((3, 64, 64))), 32, 4)
    codes = get(mx.dequantize(w, mx.ones_like(scales), mx.zeros_like(biases), 32, 4))

    def oracle(x, scales, biases):
        dense = codes * scales.repeat(32, -1) + biases.repeat(32, -1)
        left, right = (slice(None) if i is None else get(i) for i in indices)
        return x[left] @ (dense.swapaxes(1, 2) if transpose else dense)[right]

    def product(x, scales, biases):
        return mx.gather_qmm(x, w, scales, biases, *indices, transpose, 32, 4)

    check_rules(product, put(RNG.standard_normal((3, 2, 64))), scales, biases, oracle=oracle)


def test_quantizing_the_rows_lets_gradients_straight_through():
    x, w = (RNG.standard_normal(shape).astype(np.float32) for shape in [(3, 64), (8, 64)])
    dx, dw = mx.grad(lambda x, w: mx.qqmm(x, w).sum(), (0, 1))(put(x), put(w))
    assert_near(dx, np.ones((3, 8)) @ w, "float32")
    assert_near(dw, np.ones((8, 3)) @ x, "float32")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_types_keep_their_dtype(dtype):
    def loss(x, w, b):
        return mx.softmax(mx.tanh(mx.addmm(b, mx.fast.rms_norm(x, None, 1e-5), w.T)), -1)[
            ..., 0
        ].sum()

    values = [sample(RNG, shape, dtype) / 4 for shape in [(2, 9, 16), (8, 16), (8,)]]
    expected = mx.grad(loss, (0, 1, 2))(*(put(x, "float64") for x in values))
    for got, exact in zip(
        mx.grad(loss, (0, 1, 2))(*(put(x, dtype) for x in values)), expected, strict=True
    ):
        assert got.dtype.name == dtype
        assert_close(got, get(exact))
