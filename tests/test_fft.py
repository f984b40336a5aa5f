import numpy as np
import pytest
import wootz.core as mx
from support import DTYPES, assert_close, assert_equal, get, on_gpu, put, sample, wide

KINDS = ["fft", "ifft", "rfft", "irfft"]


def check(name, shape, *arguments, **options):
    dtype = "float32" if name.startswith("r") else "complex64"
    x = sample(np.random.default_rng(0), shape, dtype)
    y = getattr(mx.fft, name)(put(x, dtype), *arguments, **options)
    assert y.dtype == (mx.float32 if name.startswith("ir") else mx.complex64)
    assert_close(y, getattr(np.fft, name)(wide(x), *arguments, **options), 6)


def check_length(kind, outer, n, inner=()):
    check(kind, (outer, n // 2 + 1 if kind == "irfft" else n, *inner), n, axis=1)


@pytest.mark.each_target
@pytest.mark.parametrize("kind", KINDS)
def test_every_short_length(kind):
    for n in range(1, 20 if on_gpu() else 140):
        check_length(kind, 1 if n % 3 == 0 else 19, n)


@pytest.mark.each_target
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("outer", "n", "inner"),
    [
        # Lanes across rows, whole and not, and on the GPU our own kernel.
        (176, 400, ()),
        (203, 405, ()),
        (67, 1001, ()),
        (9, 8192, ()),
        # The largest prime with a butterfly, then Rader's: plain, padded and with twiddles.
        (16, 2 * 61, ()),
        (16, 2 * 67, ()),
        (16, 4 * 167, ()),
        (1, 67 * 71, ()),
        # A row as a matrix, and as a convolution.
        (3, 4096, ()),
        (2, 4410, ()),
        (2, 4567, ()),
        (1, 2 * 1009, ()),
        # Rows that the threads share.
        (1, 1 << 17, ()),
        (1, 65537, ()),
        # Columns, in place and through a transpose.
        (3, 360, (67,)),
        (1, 64, (16,)),
        (1, 127, (5,)),
        (1, 131, (5,)),
        (2, 131, (17,)),
        (40, 150, (2,)),
    ],
)
def test_each_method(kind, outer, n, inner):
    check_length(kind, outer, n, inner)


@pytest.mark.parametrize(
    ("kind", "outer", "n", "inner"),
    [
        ("rfft", 5300, 400, ()),
        ("fft", 256, 4096, ()),
        ("ifft", 240, 4410, ()),
        ("fft", 1, 256, (4096,)),
    ],
)
def test_results_that_bypass_the_cache(kind, outer, n, inner):
    check_length(kind, outer, n, inner)


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
@pytest.mark.parametrize("kind", KINDS)
def test_lengths_axes_and_norms(kind, norm):
    shape = (6, 7, 10)
    check(kind, shape, norm=norm)
    check(kind, shape, 5, 1, norm)
    check(kind, shape, 14, -3, norm)
    check(kind + "2", shape, norm=norm)
    check(kind + "2", shape, (9, 4), (2, 0), norm)
    check(kind + "n", shape, norm=norm)
    check(kind + "n", shape, (3, 12, 7), (1, -1, 0), norm)


def test_lengths_without_axes_are_those_of_the_last():
    x = sample(np.random.default_rng(0), (3, 4, 5), "float32")
    assert_close(mx.fft.fftn(put(x), (2, 8)), np.fft.fftn(wide(x), (2, 8), (1, 2)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(dtype):
    x = sample(np.random.default_rng(0), 12, dtype)
    assert_close(mx.fft.fft(put(x, dtype)), np.fft.fft(wide(x)))
    assert_close(mx.fft.rfft(put(x, dtype)), np.fft.rfft(wide(x).real))


@pytest.mark.parametrize("rows", [4, 1024])
def test_views_are_read_and_not_changed(rows):
    x = sample(np.random.default_rng(0), rows * 64 + 1, "float32")
    signal, expected = put(x)[1:].reshape(rows, 64), wide(x)[1:].reshape(rows, 64)
    assert_close(mx.fft.rfft(signal.T[::-2]), np.fft.rfft(expected.T[::-2]), 6)
    spectrum = mx.fft.rfft(signal)
    assert_close(mx.fft.irfft(spectrum), expected, 6)
    assert_close(spectrum, np.fft.rfft(expected), 6)


@pytest.mark.parametrize("n", [15, 400])
def test_a_nan_stays_in_its_row(n):
    x = np.ones((200, n))
    x[17, 3] = np.nan
    assert np.flatnonzero(np.isnan(get(mx.fft.rfft(put(x)))).any(1)).tolist() == [17]


def test_empty_arrays():
    assert get(mx.fft.rfft(mx.ones((0, 6)))).shape == (0, 4)
    assert_equal(mx.fft.fft(mx.ones((2, 0)), 3), np.zeros((2, 3)))
    assert_equal(mx.fft.fftn(mx.ones(3), axes=[]), np.ones(3))


@pytest.mark.parametrize("n", [1, 2, 7, 8])
def test_frequencies_and_shifts(n):
    for name in ["fftfreq", "rfftfreq"]:
        assert_equal(
            getattr(mx.fft, name)(n, 0.3), getattr(np.fft, name)(n, 0.3).astype(np.float32)
        )
    x = np.arange(n * 5).reshape(n, 5)
    for name in ["fftshift", "ifftshift"]:
        for axes in [None, 0, (-1,)]:
            assert_equal(
                getattr(mx.fft, name)(put(x, "int32"), axes), getattr(np.fft, name)(x, axes)
            )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: mx.fft.fft(x, axis=2), "fft: axis 2 is out of range"),
        (lambda x: mx.fft.ifft(x, 0), "ifft: the signal needs a length of at least 1"),
        (lambda x: mx.fft.irfft(x[:, :1]), "length of at least 1 on axis 1, got 0"),
        (lambda x: mx.fft.fft2(x[0]), "fft2: axis -2 is out of range"),
        (lambda x: mx.fft.fftn(x, axes=(0, -2)), "given twice"),
        (lambda x: mx.fft.rfftn(x, (4,), (0, 1)), "a length for each of 2 axes"),
        (lambda x: mx.fft.fftn(x[0, 0]), "at least one axis"),
        (lambda x: mx.fft.fft(x, norm="unit"), "norm must be"),
        (lambda x: mx.fft.fftshift(x, 2), "fftshift: axis 2"),
        (lambda x: mx.fft.fftfreq(0), "positive n"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(mx.ones((3, 4)))


@pytest.mark.cpu
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
def test_the_gpu_kernels_compile(architecture, tmp_path, monkeypatch):
    monkeypatch.setenv("WOOTZ_CACHE_DIR", str(tmp_path))
    real, spectra = put(np.ones((1200, 60))), put(np.ones((1200, 60)), "complex64")
    results = [
        mx.fft.rfft(real),
        mx.fft.irfft(spectra[:, :29].astype(mx.complex64), 57),
        mx.fft.ifft(spectra.reshape(100, 12, 60), axis=1),
        mx.fft.irfft(spectra),
    ]
    assert mx.precompile(results, architecture=architecture) >= len(results)
