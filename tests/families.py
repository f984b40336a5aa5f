"""A small program for each kernel family, on any number of batches."""

import dataclasses
from collections.abc import Callable

import numpy as np
import wootz.core as mx
from support import assert_close, put, sample, wide

# Batches repeat, so that the oracle has little to do. No power of two is a multiple of this.
PERIOD = 251


@dataclasses.dataclass
class Family:
    # Of the kernel that it is there for.
    kind: str
    # Of one batch of each operand.
    shapes: list
    program: Callable
    oracle: Callable
    # Of one batch of that kernel.
    flops: float = 0
    dtype: str = "float32"

    def operands(self, batches):
        """The arrays, and the values of one period."""
        rng = np.random.default_rng(0)
        values = [sample(rng, (min(batches, PERIOD), *shape), self.dtype) for shape in self.shapes]
        picks = np.arange(batches) % PERIOD
        return [put(each[picks], self.dtype) for each in values], [wide(each) for each in values]

    def check(self, result, values):
        expected = self.oracle(*values)[np.arange(len(result)) % PERIOD]
        assert_close(result, expected, 2 if "16" in self.dtype else 16)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def attention(q, k, v):
    return mx.fast.scaled_dot_product_attention(q, k, v, scale=0.25)


def attention_gradient(q, k, v):
    return mx.vjp(attention, [q, k, v], [q])[1][2]


def weights_of(q, k):
    return softmax(0.25 * q @ k.mT)


def scattered(x):
    return x.at[mx.arange(len(x)), mx.argmax(x, 1)].add(1)


def quantized_product(x, w):
    # Integers from 0 to 15 are coded exactly.
    levels = mx.where(w > 0, 15, 0).astype(w.dtype)
    return mx.quantized_matmul(x, *mx.quantize(levels, 32, 4), group_size=32, bits=4)


def convolution(channels):
    """With a filter of ones."""
    return Family(
        "convolution",
        [(4, channels)],
        lambda x: mx.conv1d(x, mx.ones((channels, 3, channels))),
        lambda x: np.stack([x[:, i : i + 3].sum((1, 2)) for i in range(2)], 1)[..., None].repeat(
            channels, 2
        ),
        2 * 2 * 3 * channels**2,
    )


def product(m, k, n, dtype="float32"):
    return Family("matmul", [(m, k), (k, n)], mx.matmul, np.matmul, 2 * m * k * n, dtype)


def positive(x, xp):
    return x @ x.swapaxes(1, 2) + 4 * xp.eye(3)


HEADS = [(1, 2, 16), (1, 3, 16), (1, 3, 16)]
SIGNS = np.kron([[1, 1], [1, -1]], np.kron([[1, 1], [1, -1]], [[1, 1], [1, -1]]))
FAMILIES = {
    "map": Family("map", [(7,), (1,)], lambda x, y: x * y + x, lambda x, y: x * y + x, 14),
    "transpose": Family("map", [(9, 10)], lambda x: -x.swapaxes(1, 2), lambda x: -x.mT, 90),
    "reduce": Family("reduce", [(37,)], lambda x: x.sum(1), lambda x: x.sum(1), 37),
    "reduce columns": Family("reduce", [(9, 5)], lambda x: x.max(1), lambda x: x.max(1), 45),
    "row": Family(
        "row", [(37,)], lambda x: x - x.max(1)[:, None], lambda x: x - x.max(1)[:, None], 74
    ),
    "scan": Family("cumsum", [(37,)], lambda x: x.cumsum(1), lambda x: x.cumsum(1), 37),
    "scan columns": Family("cumsum", [(9, 5)], lambda x: x.cumsum(1), lambda x: x.cumsum(1), 45),
    "sort": Family("sort", [(37,)], mx.sort, np.sort),
    "argsort": Family(
        "argsort",
        [(9,)],
        lambda x: mx.argsort(x).astype(mx.float32),
        lambda x: x.argsort(stable=True),
    ),
    "search": Family(
        "searchsorted",
        [(3,)],
        lambda x: mx.searchsorted(mx.arange(-2.0, 3), x).astype(mx.float32),
        lambda x: np.searchsorted(np.arange(-2.0, 3), x),
    ),
    "gather": Family(
        "gather", [(9,)], lambda x: x[:, mx.array([7, 0, 2])], lambda x: x[:, [7, 0, 2]]
    ),
    "scatter": Family("scatter", [(9,)], scattered, lambda x: x + (x == x.max(1)[:, None]), 1),
    "nonzero": Family(
        "nonzero",
        [(9,)],
        lambda x: mx.nonzero(x == x.max(1)[:, None])[1].astype(mx.float32),
        lambda x: x.argmax(1),
    ),
    "product": product(5, 6, 7),
    "half product": product(8, 8, 16, "float16"),
    "vector product": product(1, 12, 5),
    "masked product": Family(
        "matmul",
        [(5, 6), (6, 7)],
        lambda a, b: mx.block_masked_mm(a, b, 32, mask_out=a[:, :1, :1] > 0),
        lambda a, b: a @ b * (a[:, :1, :1] > 0),
        2 * 5 * 6 * 7,
    ),
    "gathered product": Family(
        "matmul",
        [(5, 6), (6, 7)],
        lambda a, b: mx.gather_mm(a, b, rhs_indices=mx.arange(len(a)) % PERIOD % 3),
        lambda a, b: a @ b[np.arange(len(a)) % 3],
        2 * 5 * 6 * 7,
    ),
    "quantized product": Family(
        "matmul", [(2, 32), (2, 32)], quantized_product, lambda x, w: x @ (15 * (w > 0)).mT, 256
    ),
    "dequantize": Family(
        "dequantize",
        [(32,)],
        lambda w: mx.dequantize(*mx.quantize(15.0 * (w > 0), 32, 4), 32, 4),
        lambda w: 15 * (w > 0),
        64,
    ),
    "thin convolution": convolution(2),
    "convolution": convolution(24),
    "attention": Family("attention", HEADS, attention, lambda q, k, v: weights_of(q, k) @ v, 384),
    "half attention": Family(
        "attention", HEADS, attention, lambda q, k, v: weights_of(q, k) @ v, 384, "bfloat16"
    ),
    "attention gradient": Family(
        "attention_backward",
        HEADS,
        attention_gradient,
        lambda q, k, v: weights_of(q, k).mT @ q,
        960,
    ),
    "fft": Family("fourier", [(16,)], mx.fft.fft, np.fft.fft, 320, "complex64"),
    "real fft": Family("fourier", [(16,)], mx.fft.rfft, np.fft.rfft, 160),
    "hadamard": Family(
        "hadamard", [(8,)], lambda x: mx.hadamard_transform(x, 1.0), lambda x: x @ SIGNS, 24
    ),
    "factor": Family(
        "cholesky",
        [(3, 3)],
        lambda x: mx.linalg.cholesky(positive(x, mx)),
        lambda x: np.linalg.cholesky(positive(x, np)),
        9,
    ),
}
