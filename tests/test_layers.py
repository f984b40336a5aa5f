"""The layers, the losses and the initializers, against their formulas in float64."""

import numpy as np
import pytest
import wootz.core as mx
from derivatives import check_rules
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, special
from scipy.special import expit
from support import assert_close, assert_equal, get, put, sample
from wootz import nn
from wootz.utils import tree_map

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape)


def randomized(layer):
    """Gives the layer normal float64 parameters, and returns them for NumPy."""
    return tree_map(get, layer.apply(lambda p: put(normal(*p.shape), "float64")).parameters())


def check(layer, expected, *inputs):
    assert_close(layer(*(put(x, "float64") for x in inputs)), expected, 256)


def elu(x, alpha):
    return np.where(x > 0, x, alpha * np.expm1(x))


ACTIVATIONS = [
    (nn.ReLU(), lambda x: x.clip(0)),
    (nn.ReLU2(), lambda x: x.clip(0) ** 2),
    (nn.ReLU6(), lambda x: x.clip(0, 6)),
    (nn.LeakyReLU(0.2), lambda x: np.maximum(x, x / 5)),
    (nn.PReLU(), lambda x: np.maximum(x, x / 4)),
    (nn.ELU(2), lambda x: elu(x, 2)),
    (nn.CELU(2), lambda x: 2 * elu(x / 2, 1)),
    (nn.SELU(), lambda x: 1.0507009874 * elu(x, 1.6732632424)),
    (nn.Sigmoid(), expit),
    (nn.Tanh(), np.tanh),
    (nn.SiLU(), lambda x: x * expit(x)),
    (nn.GELU(), lambda x: x * special.ndtr(x)),
    (nn.GELU("tanh"), lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))),
    (nn.GELU("fast"), lambda x: x * expit(1.702 * x)),
    (nn.Softplus(), lambda x: np.logaddexp(x, 0)),
    (nn.LogSigmoid(), special.log_expit),
    (nn.Mish(), lambda x: x * np.tanh(np.logaddexp(x, 0))),
    (nn.Softsign(), lambda x: x / (1 + abs(x))),
    (nn.Hardswish(), lambda x: x * (x + 3).clip(0, 6) / 6),
    (nn.HardTanh(), lambda x: x.clip(-1, 1)),
    (nn.HardShrink(1), lambda x: x * (abs(x) > 1)),
    (nn.Softshrink(1), lambda x: x - x.clip(-1, 1)),
    (nn.GLU(), lambda x: x[:25] * expit(x[25:])),
    (nn.Softmax(), special.softmax),
    (nn.Softmin(), lambda x: special.softmax(-x)),
    (nn.LogSoftmax(), special.log_softmax),
]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_activations(dtype):
    x = 4 * sample(RNG, 50, dtype)
    for layer, formula in ACTIVATIONS:
        layer.set_dtype(getattr(mx, dtype))
        y = layer(put(x, dtype))
        assert y.dtype.name == dtype
        assert_close(y, formula(x.astype(float)), 2)
    assert nn.Step(1)(put([1, 2])).tolist() == [0, 1]


def test_activations_have_gradients_everywhere():
    x = put([-200, 0, 200, 0])
    slopes = [mx.grad(lambda x, layer=layer: layer(x).sum())(x) for layer, _ in ACTIVATIONS]
    assert np.isfinite(get(mx.stack(slopes))).all()
    assert_equal(mx.grad(lambda x: nn.elu(x).sum())(x), [0, 1, 1, 1])


def test_dense_layers():
    x, y = normal(2, 5, 3), normal(2, 5, 4)
    p = randomized(layer := nn.Linear(3, 6))
    check(layer, x @ p["weight"].T + p["bias"], x)
    p = randomized(layer := nn.Bilinear(3, 4, 6))
    check(layer, np.einsum("oji,bti,btj->bto", p["weight"], x, y) + p["bias"], x, y)
    p = randomized(layer := nn.Embedding(7, 3))
    assert_equal(layer(mx.array([[6, 0]])), p["weight"][None, [6, 0]])


def test_block_sparse_linear():
    dense, x = nn.Linear(100, 70), normal(2, 3, 100)
    p = randomized(dense)
    keep = np.zeros((3, 4), bool)
    keep[[0, 1, 2], [1, 3, 0]] = True
    kept = np.kron(keep, np.ones((32, 32)))[:70, :100]
    dense.weight = put(weight := p["weight"] * (0.01 + kept), "float64")
    layer = nn.BlockSparseLinear.from_linear(dense, 32, 0.25).unfreeze()
    assert_equal(layer.mask, keep)
    assert_equal(layer.weight, weight * kept)
    check(layer, x @ (weight * kept).T + p["bias"], x)
    gradients = nn.value_and_grad(layer, lambda: layer(put(x, "float64")).sum())()[1]
    assert list(gradients) == ["weight", "bias"]
    assert_close(gradients["weight"], kept * x.sum((0, 1)), 16)
    assert nn.BlockSparseLinear(256, 128, True, 32, 0.25).mask.sum(1).tolist() == [2] * 4


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_convolutions(rank):
    x, spatial = normal(2, *[5] * rank, 3), tuple(range(1, rank + 1))
    p = randomized(layer := getattr(nn, f"Conv{rank}d")(3, 4, 3, stride=2, padding=1))
    padded = np.pad(x, [(0, 0), *[(1, 1)] * rank, (0, 0)])
    windows = sliding_window_view(padded, [3] * rank, spatial)[(slice(None), *[np.s_[::2]] * rank)]
    y = np.tensordot(windows, np.moveaxis(p["weight"], (0, -1), (-1, 0)), rank + 1)
    check(layer, y + p["bias"], x)
    # A transposed convolution is the adjoint of the ordinary one.
    back, u = getattr(nn, f"ConvTranspose{rank}d")(4, 3, 3, 2, 1), normal(*y.shape)
    back.weight = layer.weight.swapaxes(0, -1)
    assert np.vdot(get(back(put(u, "float64"))), x) == pytest.approx(np.vdot(u, y))


@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "padding"),
    [
        ((8,), (2,), (2,), (0,)),
        ((9,), (2,), (3,), (1,)),
        ((6, 7), (3, 3), (2, 2), (1, 1)),
        ((7, 5), (3, 2), (1, 2), (0, 1)),
        ((7, 8), (4, 7), (2, 1), (0, 0)),
        ((3, 4, 4), (3, 3, 3), (3, 2, 2), (0, 1, 0)),
    ],
)
def test_pooling(shape, kernel, stride, padding):
    x, rank = normal(1, *shape, 2), len(shape)
    for name, fill, reduce in ("Max", -np.inf, np.max), ("Avg", 0, np.mean):
        layer = getattr(nn, f"{name}Pool{rank}d")(kernel, stride, padding)
        padded = np.pad(x, [(p, p) for p in (0, *padding, 0)], constant_values=fill)
        windows = sliding_window_view(padded, kernel, tuple(range(1, rank + 1)))
        windows = windows[(slice(None), *(np.s_[::step] for step in stride))]
        check(layer, reduce(windows, tuple(range(-rank, 0))), x)
        check_rules(layer, x.shape)


def test_padding_a_max_pool_of_bools_sets_none():
    flags = mx.array([False, False, False, True, False]).reshape(1, 5, 1)
    assert nn.MaxPool1d(np.int64(3), 1, 1)(flags).flatten().tolist() == [0, 0, 1, 1, 1]


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def test_norms():
    x = normal(3, 5, 6) + 2
    for layer, y in [
        (nn.LayerNorm(6), standardized(x, 2)),
        (nn.RMSNorm(6), x / np.sqrt((x * x).mean(2, keepdims=True) + 1e-5)),
        (nn.InstanceNorm(6, affine=True), standardized(x, 1)),
        (nn.BatchNorm(6), standardized(x, (0, 1))),
        (nn.GroupNorm(2, 6), standardized(x.reshape(3, 15, 2), 1)),
        (nn.GroupNorm(2, 6, pytorch_compatible=True), standardized(x.reshape(3, 5, 2, 3), (1, 3))),
    ]:
        p = randomized(layer)
        check(layer, y.reshape(x.shape) * p["weight"] + p.get("bias", 0), x)


def test_batch_norm():
    x, layer = sample(RNG, (40, 3), "float32") + 1000, nn.BatchNorm(3, momentum=0.5)
    assert_close(layer(put(x)), standardized(x.astype(float), 0), scale=1000)
    mean, variance = x.mean(0, float) / 2, (1 + x.var(0, float, ddof=1)) / 2
    assert_close(layer.running_var, variance, 16)
    assert_close(layer.eval()(put(x)), (x - mean) / np.sqrt(variance + 1e-5), 16)
    free = nn.BatchNorm(3, track_running_stats=False)
    check_rules(lambda x, w, b: free.update({"weight": w, "bias": b})(x), (4, 2, 3), (3,), (3,))


def test_dropout():
    x = mx.ones((50, 4, 4, 40), mx.bfloat16)
    for layer in nn.Dropout(0.75), nn.Dropout2d(0.75):
        y = get(layer(x))
        assert set(np.unique(y)) == {0, 4} and abs(y.mean() - 1) < 0.2
        assert (y.std((1, 2)) == 0).all() == isinstance(layer, nn.Dropout2d)
        assert layer.eval()(x) is x


def test_recurrent_layers():
    x, layers = normal(2, 4, 3), [nn.RNN(3, 5), nn.GRU(3, 5), nn.LSTM(3, 5)]
    rnn, gru, lstm = map(randomized, layers)
    a = b = c = cell = np.zeros((2, 5))
    for now in x.swapaxes(0, 1):
        a = np.tanh(now @ rnn["Wxh"].T + a @ rnn["Whh"].T + rnn["bias"])
        given, held = np.split(now @ gru["Wx"].T + gru["b"], 3, 1), np.split(b @ gru["Wh"].T, 3, 1)
        r, z = expit(given[0] + held[0]), expit(given[1] + held[1])
        b = (1 - z) * np.tanh(given[2] + r * (held[2] + gru["bhn"])) + z * b
        i, f, g, o = np.split(now @ lstm["Wx"].T + c @ lstm["Wh"].T + lstm["bias"], 4, 1)
        cell = expit(f) * cell + expit(i) * np.tanh(g)
        c = expit(o) * np.tanh(cell)
    results = [layer(put(x, "float64")) for layer in layers]
    for got, last in zip([*results[:2], *results[2]], [a, b, c, cell], strict=True):
        assert_close(got[:, -1], last, 256)


@pytest.mark.parametrize("norm_first", [True, False])
def test_transformer(norm_first):
    def linear(p, x):
        return x @ p["weight"].T + p.get("bias", 0)

    def norm(p, x):
        return standardized(x, -1) * p["weight"] + p["bias"]

    def attend(p, x, memory, mask=0):
        parts = (
            linear(p["query_proj"], x),
            linear(p["key_proj"], memory),
            linear(p["value_proj"], memory),
        )
        heads = zip(*(np.split(part, 2, 1) for part in parts), strict=True)
        mixed = [special.softmax(q @ k.T / 2 + mask, 1) @ v for q, k, v in heads]
        return linear(p["out_proj"], np.hstack(mixed))

    def stack(p, x, *attentions):
        own = p["layers"][0]
        branches = [*attentions, lambda p, y: linear(p["linear2"], linear(p["linear1"], y).clip(0))]
        for number, branch in enumerate(branches, 1):
            ln = own[f"ln{number}"]
            x = x + branch(own, norm(ln, x)) if norm_first else norm(ln, x + branch(own, x))
        return norm(p["ln"], x)

    p = randomized(
        model := nn.Transformer(8, 2, 1, 1, norm_first=norm_first, checkpoint=norm_first)
    )
    source, target, mask = (
        normal(5, 8),
        normal(3, 8),
        nn.MultiHeadAttention.create_additive_causal_mask(3),
    )
    memory = stack(p["encoder"], source, lambda p, y: attend(p["attention"], y, y))
    expected = stack(
        p["decoder"],
        target,
        lambda p, y: attend(p["self_attention"], y, y, get(mask)),
        lambda p, y: attend(p["cross_attention"], y, memory),
    )
    check(lambda a, b: model(a, b, None, mask, None), expected[None], source[None], target[None])


def test_positional_encodings():
    angles = np.arange(2, 5)[:, None] * [1, 0.01]
    ones = mx.ones((1, 3, 4))
    turned = np.hstack([np.cos(angles) - np.sin(angles), np.cos(angles) + np.sin(angles)])
    assert_close(nn.RoPE(4)(ones, offset=2)[0], turned, 16)
    turned[:, 1::2] = 1
    assert_close(nn.RoPE(4, partial_rotary_factor=0.5)(ones, offset=2)[0], turned, 16)
    waves = nn.SinusoidalPositionalEncoding(4, 0.01, scale=1)(mx.arange(2, 5))
    assert_close(waves, np.hstack([np.sin(angles), np.cos(angles)]), 16)
    slopes = np.array([2**-4, 2**-8, 2**-2])[:, None, None]
    assert_equal(nn.ALiBi()(mx.zeros((1, 3, 1, 3)), offset=2), [-slopes * [2, 1, 0]])


def test_upsample():
    x = normal(1, 4, 6, 2)
    check(nn.Upsample((2, 1)), x.repeat(2, 1), x)
    check(nn.Upsample((1.5, 0.5)), x[:, [0, 1, 1, 2, 3, 3], ::2], x)
    for corners in False, True:
        expected = ndimage.zoom(x, (1, 1.5, 1.5, 1), order=1, mode="nearest", grid_mode=not corners)
        check(nn.Upsample(1.5, "linear", corners), expected, x)
    impulse = np.eye(8)[None, 3, :, None]
    check(
        lambda a: nn.Upsample(2, "cubic")(a)[0, 7:11, 0],
        np.array([225, 67, -27, -9]) / 256,
        impulse,
    )
    check(nn.Upsample(0.5, "linear", antialias=True), [[[0], [3 / 8], [1 / 8], [0]]], impulse)


def test_losses():
    a, b, c = normal(3, 4, 5)
    classes, signs, errors = np.array([4, 0, -1, 2]), np.sign(b), abs(a - b)
    logs, p, q = special.log_softmax(a, 1), special.softmax(b, 1), expit(a)
    right, spread = logs[range(4), classes], c**2 + 1
    huber = np.where(errors < 0.5, errors**2 / 2, errors / 2 - 1 / 8)
    distances = [np.sqrt(((a - x) ** 2).sum(1) + 1e-6) for x in (b, c)]
    cases = [
        ("cross_entropy", (a, classes, c[:, 0]), {}, -right * c[:, 0]),
        (
            "cross_entropy",
            (a.T, classes),
            {"axis": 0, "label_smoothing": 0.25},
            -0.75 * right - logs.mean(1) / 4,
        ),
        ("cross_entropy", (a, p), {}, -(p * logs).sum(1)),
        ("nll_loss", (logs, classes), {}, -right),
        ("binary_cross_entropy", (a, p), {}, -p * np.log(q) - (1 - p) * np.log1p(-q)),
        ("binary_cross_entropy", (q, p), {"with_logits": False}, np.logaddexp(0, a) - a * p),
        ("l1_loss", (a, b), {}, errors),
        ("mse_loss", (a, b), {}, errors**2),
        ("huber_loss", (a, b), {"delta": 0.5}, huber),
        ("smooth_l1_loss", (a, b), {"beta": 0.5}, 2 * huber),
        ("log_cosh_loss", (a, b), {}, np.log(np.cosh(errors))),
        (
            "gaussian_nll_loss",
            (a, b, spread),
            {"full": True},
            (np.log(2 * np.pi * spread) + errors**2 / spread) / 2,
        ),
        ("kl_div_loss", (logs, np.log(p)), {}, special.rel_entr(p, np.exp(logs)).sum(1)),
        ("hinge_loss", (a, signs), {}, (1 - a * signs).clip(0)),
        ("margin_ranking_loss", (a, c, signs), {"margin": 1}, (1 - signs * (a - c)).clip(0)),
        ("triplet_loss", (a, b, c), {}, (distances[0] - distances[1] + 1).clip(0)),
        (
            "cosine_similarity_loss",
            (a, b),
            {},
            (a * b).sum(1) / np.sqrt((a * a).sum(1) * (b * b).sum(1)),
        ),
    ]
    for name, inputs, options, expected in cases:
        given = [put(x, x.dtype.name) for x in inputs]
        assert_close(getattr(nn.losses, name)(*given, **options, reduction="none"), expected, 256)
    check_rules(lambda x: nn.losses.cross_entropy(x, mx.array(classes), reduction="mean"), (4, 5))
    half = nn.losses.mse_loss(mx.ones(999, mx.bfloat16), mx.zeros(999, mx.bfloat16), "sum")
    assert (half.dtype, half.item()) == (mx.bfloat16, 1000)
    with pytest.raises(IndexError):
        nn.losses.cross_entropy(put(a), mx.array([0, 1, 2, 5]), reduction="sum").item()


@pytest.mark.parametrize("offset", [-1e7, 1e7])
def test_a_large_common_offset_costs_logits_no_accuracy(offset):
    logits, classes = np.arange(6.0).reshape(2, 3), [0, 1]
    expected, x = special.log_softmax(logits, 1), put(logits + offset)
    assert_close(nn.log_softmax(x), expected)
    for targets in [mx.array(classes), mx.eye(3)[classes]]:
        assert_close(nn.losses.cross_entropy(x, targets), -expected[range(2), classes])


def test_losses_of_integers_do_not_wrap():
    dark, light = mx.array([1], mx.uint8), mx.array([200], mx.uint8)
    assert nn.losses.l1_loss(dark, light) == 199 and nn.losses.mse_loss(dark, light) == 199**2


def test_initializers():
    a, init = mx.zeros((200, 3, 100)), nn.init
    for values, deviation in [
        (init.normal(0, 2)(a), 2),
        (init.uniform(-3, 3)(a), 3**0.5),
        (init.glorot_normal()(a, 2), 2 * (2 / 900) ** 0.5),
        (init.glorot_uniform()(a), (2 / 900) ** 0.5),
        (init.he_normal()(a), 300**-0.5),
        (init.he_uniform(mx.float16)(a, "fan_out"), 600**-0.5),
    ]:
        assert np.sqrt((get(values).astype(float) ** 2).mean()) == pytest.approx(
            deviation, rel=0.02
        )
    matrix = mx.zeros((3, 5))
    assert_equal(init.constant(2)(matrix), np.full((3, 5), 2))
    assert (init.sparse(0.3)(matrix) == 0).sum(1).tolist() == [2] * 3
    rows = init.orthogonal(2)(matrix)
    assert_close(rows @ rows.T / 4, get(init.identity()(matrix[:, :3])))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Conv2d(3, 4, 3, groups=2), "do not divide into 2 groups"),
        (lambda: nn.Conv2d(3, 4, (3, 3, 3)), "kernel_size must be an integer or 2"),
        (lambda: nn.MaxPool1d(5)(mx.ones((1, 4, 1))), "kernel is larger"),
        (lambda: nn.Dropout(1), "below 1"),
        (lambda: nn.GELU("slow"), "approx must be"),
        (lambda: nn.MultiHeadAttention(10, 3), "3 heads"),
        (lambda: nn.BatchNorm(3)(mx.ones((2, 4))), r"\(batch, ..., 3\), got \(2, 4\)"),
        (lambda: nn.BlockSparseLinear(64, 64, block_size=16), "32, 64 or 128"),
        (lambda: nn.BlockSparseLinear(64, 64, density=0), "density must be"),
        (lambda: nn.losses.mse_loss(mx.ones((3, 1)), mx.ones(3)), r"shape \(3, 1\), got \(3,\)"),
        (lambda: nn.losses.l1_loss(mx.ones(3), mx.ones(3), "max"), "reduction must be"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()
