import numpy as np
import wootz.core as mx
from support import assert_close, put, sample, wide

KINDS = ["fft", "ifft", "rfft", "irfft"]


def check(name, shape, *arguments, **options):
    dtype = "float32" if name.startswith("r") else "complex64"
    x = sample(np.random.default_rng(0), shape, dtype)
    y = getattr(mx.fft, name)(put(x, dtype), *arguments, **options)
    assert y.dtype == (mx.float32 if name.startswith("ir") else mx.complex64)
    assert_close(y, getattr(np.fft, name)(wide(x), *arguments, **options), 6)


def check_length(kind, outer, n, inner=()):
    check(kind, (outer, n // 2 + 1 if kind == "irfft" else n, *inner), n, axis=1)
