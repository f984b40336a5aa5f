import numpy as np
import pytest
import wootz.core as mx
from numpy.lib.stride_tricks import sliding_window_view
from support import assert_close, get, put, sample, wide


def signal(shape, dtype="float32"):
    x = sample(np.random.default_rng(0), shape, dtype)
    return put(x, dtype), wide(x)


def stft(x, n, hop, window, center=True, pad_mode="reflect", norm=None, onesided=True):
    x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(n // 2 * center,) * 2], pad_mode)
    missing = n - len(window)
    window = np.pad(window, (missing // 2, missing - missing // 2))
    spectra = np.fft.fft(sliding_window_view(x, n, -1)[..., ::hop, :] * window, norm=norm)
    return spectra[..., : n // 2 + 1 if onesided else n].swapaxes(-1, -2)


@pytest.mark.parametrize(("n", "hop", "taps"), [(16, 4, 16), (15, 4, 12), (8, 1, 5), (16, 7, 16)])
@pytest.mark.parametrize(
    "options", [{}, {"center": False}, {"norm": "ortho", "onesided": False}, {"norm": "forward"}]
)
def test_there_and_back(n, hop, taps, options):
    x, values = signal((2, 3, 101))
    window = put(np.hamming(taps))
    spectra = mx.fft.stft(x, n, hop, window=window, **options)
    assert_close(spectra, stft(values, n, hop, wide(get(window)), **options), 8)

    back = mx.fft.istft(spectra, n, hop, window=window, length=101, **options)
    inner = slice(None) if options.get("center", True) else slice(n // 2, -n)
    assert back.shape == x.shape and back.dtype == mx.float32
    assert_close(back[..., inner], values[..., inner], 64)


@pytest.mark.parametrize("pad_mode", ["reflect", "constant", "edge"])
@pytest.mark.parametrize("dtype", ["int16", "bfloat16", "float64", "complex64"])
def test_defaults_and_dtypes(dtype, pad_mode):
    x, values = signal((40, 2), dtype)
    expected = stft(values.T, 12, 3, np.ones(9), pad_mode=pad_mode, onesided=dtype != "complex64")
    assert_close(mx.fft.stft(x.T, 12, win_length=9, pad_mode=pad_mode), expected, 8)


def test_lengths_gaps_and_empty_batches():
    x, values = signal(20)
    assert_close(mx.fft.istft(mx.fft.stft(x, 8)), values, 8)
    assert mx.fft.istft(mx.fft.stft(x, 7, 3), 7, 3).shape == (19,)
    assert_close(mx.fft.istft(mx.fft.stft(x, 8), length=30)[24:], np.zeros(6))
    apart = mx.fft.istft(mx.fft.stft(x, 4, 6, center=False), 4, 6, center=False)
    assert_close(apart, (values * (np.arange(20) % 6 < 4))[:16], 8)
    assert mx.fft.istft(mx.fft.stft(mx.zeros((0, 20)), 8)).shape == (0, 20)


def test_transforms():
    def unchanged(x):
        window = put(np.hamming(8))
        return mx.fft.istft(mx.fft.stft(x, 8, 3, window=window), 8, 3, window=window, length=19)

    x, values = signal((2, 19))
    assert_close(mx.vmap(unchanged)(x), values, 16)
    for product in (mx.vjp, mx.jvp):
        assert_close(product(unchanged, [x], [x[::-1]])[1][0], values[::-1], 16)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: mx.fft.stft(x, 8, 0), "stft: expected a positive"),
        (lambda x: mx.fft.stft(x, 32, center=False), "stft: expected at least 32 samples"),
        (lambda x: mx.fft.stft(x, 8, win_length=9), "stft: expected a 1-d window"),
        (lambda x: mx.fft.istft(x), "istft: expected shape"),
        (lambda x: mx.fft.istft(x[:, None], length=-1), "istft: length"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(mx.ones(20))


@pytest.mark.cpu
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
def test_the_gpu_kernels_compile(architecture, tmp_path, monkeypatch):
    monkeypatch.setenv("WOOTZ_CACHE_DIR", str(tmp_path))
    back = mx.fft.istft(mx.fft.stft(signal((2, 400))[0], 64, 24), 64, 24)
    assert mx.precompile(back, architecture=architecture) > 0
