import numpy as np
import pytest
import wootz.core as mx
from support import FLOATS, assert_close, assert_equal, kinds, put, sample, wide

# Around the lengths at which a row leaves registers, a block, a cluster of blocks, and one kernel.
SHAPES = [(3000, 2), (70, 97), (3, 4096), (3, 16384), (3, 16385), (2, 32768), (2, 32769)]
SHAPES += [(64, 40000), (1, 131072), (1, 131073), (1, 262145), (1, 2000000)]


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def rms_norm(x, weight):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weight


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [(shape, "float32") for shape in SHAPES]
    + [((5, 384), dtype) for dtype in FLOATS]
    + [((2, 50000), "bfloat16")],
    ids=str,
)
def test_rows(shape, dtype):
    rng = np.random.default_rng(0)
    arrays = [sample(rng, each, dtype) for each in (shape, shape[1], shape[1])]
    (x, weight, bias), (x64, weight64, bias64) = [put(a, dtype) for a in arrays], map(wide, arrays)
    assert_close(mx.softmax(x, -1), softmax(x64, -1), 8)
    assert_close(mx.logsumexp(x, -1), np.log(np.exp(x64).sum(-1)))
    assert_close(mx.fast.rms_norm(x, weight, 1e-5), rms_norm(x64, weight64))
    centred = x64 - x64.mean(-1, keepdims=True)
    # The rounding of a row's mean is magnified as much as the row itself.
    gain = np.abs(x64).max(-1, keepdims=True) / np.sqrt(centred.var(-1, keepdims=True) + 1e-5)
    got = mx.fast.layer_norm(x, weight, bias, 1e-5)
    assert_close(
        got,
        rms_norm(centred, weight64) + bias64,
        scale=(gain + 1) * np.abs([weight64, bias64]).max(),
    )


@pytest.mark.parametrize("axes", [None, 0, 1, (0, 2)])
def test_axes_and_layouts(axes):
    values = sample(np.random.default_rng(1), (5, 300, 7), "float32")
    x, x64 = put(values).T[::-1], wide(values).T[::-1]
    assert_close(mx.softmax(x, axes), softmax(x64, axes), 8)
    assert_close(x.logsumexp(axes, keepdims=True), np.log(np.exp(x64).sum(axes, keepdims=True)))


def test_each_is_one_kernel():
    x, weight = put(np.ones((64, 512)), "bfloat16"), put(np.ones(512), "bfloat16")
    for y in [
        mx.softmax(x * 2, -1),
        mx.logsumexp(x, -1),
        mx.fast.rms_norm(x + x, weight, 1e-5),
        mx.fast.layer_norm(x, weight, weight, 1e-5),
    ]:
        assert kinds(y) == ["row"]


def test_special_values():
    rows = put([[-np.inf, -np.inf], [np.inf, 1], [-np.inf, 1000], [np.nan, 1]])
    assert_equal(mx.logsumexp(rows, 1), [-np.inf, np.inf, 1000, np.nan])
    assert_equal(mx.softmax(rows, 1)[:, 1], [np.nan, np.nan, 1, np.nan])
    assert mx.logsumexp(mx.zeros(0)).item() == -np.inf
    assert mx.softmax(mx.zeros((2, 0), mx.int32), 1).dtype == mx.float32
    assert_equal(mx.fast.rms_norm(mx.full((4,), 60000, mx.float16), None, 0), np.ones(4))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("traditional", [False, True])
@pytest.mark.parametrize(("dims", "offset"), [(16, 3), (10, [0, 100000, 7])])
def test_rope(dtype, traditional, dims, offset):
    values = sample(np.random.default_rng(2), (3, 9, 4, 16), dtype)
    x, expected = put(values, dtype).swapaxes(1, 2), wide(values).swapaxes(1, 2)
    freqs = 500.0 ** (np.arange(0, dims, 2) / dims)
    angles = (np.reshape(offset, (-1, 1, 1, 1)) + np.arange(9)[:, None]) * 0.5 / freqs
    sides = (
        (np.s_[..., 0:dims:2], np.s_[..., 1:dims:2])
        if traditional
        else (np.s_[..., : dims // 2], np.s_[..., dims // 2 : dims])
    )
    turned = (expected[sides[0]] + 1j * expected[sides[1]]) * np.exp(1j * angles)
    expected[sides[0]], expected[sides[1]] = turned.real, turned.imag
    options = {"traditional": traditional, "scale": 0.5, "offset": offset}
    assert_close(mx.fast.rope(x, dims, base=500.0, **options), expected)
    assert_close(mx.fast.rope(x, dims, base=None, freqs=put(freqs, "float64"), **options), expected)


def rope(x, dims=4, base=10.0, offset=0, freqs=None):
    return mx.fast.rope(x, dims, traditional=False, base=base, scale=1, offset=offset, freqs=freqs)


def test_an_infinite_frequency_turns_nothing():
    x = put(np.arange(24).reshape(2, 3, 4))
    assert_equal(
        rope(x, base=None, offset=5, freqs=mx.full((2,), np.inf)), np.arange(24).reshape(2, 3, 4)
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: mx.softmax(x, 3), "softmax: axis 3 is out of range"),
        (lambda x: mx.fast.rms_norm(x, mx.ones(3), 1e-5), r"expected a weight of shape \(4,\)"),
        (lambda x: mx.fast.layer_norm(x, None, x, 1e-5), r"expected a bias of shape \(4,\)"),
        (lambda x: mx.fast.rms_norm(x.astype(mx.int32), None, 1e-5), "got int32"),
        (lambda x: rope(x[0]), "at least 3 axes"),
        (lambda x: rope(x, 3), "expected even dims"),
        (lambda x: rope(x, freqs=mx.ones(2)), "got both"),
        (lambda x: rope(x, offset=mx.arange(3)), "one for each of 2 batches"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(mx.ones((2, 3, 4)))


@pytest.mark.parametrize("dtype", FLOATS)
def test_cross_entropy(dtype):
    rng = np.random.default_rng(0)
    logits, targets = sample(rng, (3, 5, 300), dtype), rng.integers(-300, 300, (3, 5))
    logits[0, 0, (targets[0, 0] + 1) % 300] = -np.inf
    x, classes = put(logits, dtype), put(targets, "int32")
    chosen, shares = np.eye(300)[targets], softmax(wide(logits), -1)
    loss = mx.fast.cross_entropy(x, classes)
    assert loss.dtype == (mx.float64 if dtype == "float64" else mx.float32)
    assert_close(loss, -np.log((shares * chosen).sum(-1)))
    assert_close(mx.grad(lambda x: mx.fast.cross_entropy(x, classes).sum())(x), shares - chosen)
    with pytest.raises(IndexError):
        mx.eval(mx.fast.cross_entropy(x, classes + 600))
    with pytest.raises(ValueError, match="cross_entropy: expected targets of shape"):
        mx.fast.cross_entropy(x, classes[0])
