"""Attention, against NumPy in float64."""

import dataclasses

import numpy as np
import pytest
import wootz.core as mx
from support import (
    FLOATS,
    assert_close,
    on_gpu,
    put,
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
    *(Case(rows, 600, heads=(1, 1), mask="causal") for rows in (17, 32, 33, 64, 65)),
]


@pytest.fixture(params=["", "portable"] if on_gpu() else [""])
def each_kernel(request, monkeypatch):
    monkeypatch.setenv("WOOTZ_GEMM", request.param)
    if request.param and "16" not in request.getfixturevalue("dtype"):
        pytest.skip("only half types have another kernel")


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_values(case, dtype, each_kernel):
    check(*case.draw(dtype), dtype)
