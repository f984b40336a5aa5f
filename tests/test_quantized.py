import numpy as np
import pytest
import wootz.core as mx
from quantized import (
    AFFINE,
    DTYPES,
    E4M3,
    FLOAT_MODES,
    FORMATS,
    decode,
    e4m3_codes,
    each_format,
    encode,
    options,
    put_parts,
    random_parts,
    weights,
)
from support import (
    FLOATS,
    assert_close,
    assert_equal,
    get,
    put,
    rounded,
    sample,
    wide,
)


# What MLX stores for (i - 10) / 8.
@pytest.mark.parametrize(
    ("mode", "bits", "words", "scales"),
    [
        ("affine", 2, "aaaaabff 00055555", [-1.3125]),
        ("affine", 3, "6ddb6fff 36dc925b 00124a49", [-0.5249999761581421]),
        ("affine", 4, "bccddeef 8899aaab 44556677 00112233", [-0.26249998807907104]),
        ("affine", 5, "75be77df 3a56d7c6 35cf8465 c74254b6 00443214", [-0.125]),
        (
            "affine",
            6,
            "77e7bf7f bb6fc73d 863967a6 1765b75f a30e4125 00210620",
            [-0.06104651093482971],
        ),
        (
            "affine",
            8,
            "e7eff7ff c6ced6de a5adb5bd 848c949d 636b737c 424a525b 2129313a 00081019",
            [-0.015173410065472126],
        ),
        ("mxfp4", 4, "9aabbccc 22110009 55544433 76666665", [126]),
        (
            "mxfp8",
            8,
            "eef0f1f2 e4e8eaec 5800d8e0 6a686460 71706e6c 75747372 78787776 7a7a7a79",
            [120],
        ),
        ("nvfp4", 4, "ccdeeeff 5442109a 65555443 77776666", [37, 46]),
    ],
)
def test_known_encodings(mode, bits, words, scales):
    parts = mx.quantize((mx.arange(32)[None] - 10) / 8, 32 // len(scales), bits, mode)
    expected = [[int(word, 16) for word in words.split()], scales] + [[2.625]] * (mode == "affine")
    assert [part[0].tolist() for part in parts] == expected


@pytest.mark.parametrize("dtype", DTYPES)
@each_format(FORMATS)
def test_quantize(format, dtype):
    w = sample(np.random.default_rng(0), (2, 9, 256), dtype)
    w[0, :5] = [
        0 * w[1, 0],
        0 * w[1, 0] + 3,
        np.abs(w[1, 0]),
        -np.abs(w[1, 0]),
        np.round(4 * w[1, 0]),
    ]
    got = mx.quantize(put(w, dtype), **options(format))
    expected = put_parts(encode(w, format, dtype), format, dtype)
    for part, wanted in zip(got, expected, strict=True):
        assert part.dtype == wanted.dtype
        assert_equal(part, get(wanted))


@pytest.mark.each_target
@each_format(AFFINE + FLOAT_MODES)
def test_dequantize_is_exact(format):
    for dtype in FLOATS:
        parts = random_parts(np.random.default_rng(0), (2, 7, 384), format, dtype)
        arrays = put_parts(parts, format, dtype)
        if format[0] == "affine":
            codes, scales, biases = parts
            values = wide(rounded(codes * wide(scales), dtype)) + biases
            result = mx.dequantize(*arrays, **options(format))
        else:
            values = decode(parts, format)
            result = mx.dequantize(*arrays, **options(format), dtype=getattr(mx, dtype))
        assert result.dtype.name == dtype
        assert_equal(result, rounded(values, dtype).reshape(2, 7, 384))


def test_dequantize_every_scale_byte():
    parts = np.tile(np.arange(16), (255, 1, 2)), np.arange(255).reshape(-1, 1, 1)
    for format in [FLOAT_MODES[0], FLOAT_MODES[2]]:
        own = parts[0][..., : format[2]], parts[1]
        result = mx.dequantize(*put_parts(own, format, None), mode=format[0])
        assert result.dtype == mx.bfloat16
        with np.errstate(over="ignore"):
            assert_equal(result, decode(own, format).astype(np.float32))


def test_dequantize_views_and_many_values():
    arrays, w = weights(np.random.default_rng(0), (301, 480), ("affine", 5, 32), "float32")
    for key in [np.s_[:], np.s_[1:], np.s_[::-2]]:
        assert_close(mx.dequantize(*(part[key] for part in arrays), 32, 5), w[key], 2)


def test_global_scale():
    w = 1e-6 * sample(np.random.default_rng(0), (8, 64), "float32")
    largest = put(np.abs(w).max())
    codes, scales = mx.quantize(put(w), mode="nvfp4", global_scale=largest)
    assert get(scales).max() == 0x7E
    back = mx.dequantize(codes, scales, mode="nvfp4", global_scale=largest, dtype=mx.float32)
    gain = 2688 / wide(get(largest))
    assert_close(back, decode(encode(w * gain, FLOAT_MODES[2], "float32"), FLOAT_MODES[2]) / gain)


def test_fp8():
    assert_equal(mx.from_fp8(put(np.arange(256), "uint8")), E4M3)
    points = np.concatenate([E4M3, (E4M3[1:] + E4M3[:-1]) / 2]).astype(np.float32)
    special = np.array([np.inf, -np.inf, np.nan, 1e30, -1e-30], np.float32)
    values = np.concatenate(
        [points, np.nextafter(points, 0), np.nextafter(points, np.inf), special]
    )
    for dtype in ("float32", "float64"):
        assert_equal(mx.to_fp8(put(values, dtype)), e4m3_codes(values))
    assert_equal(mx.to_fp8(put(E4M3[:127], "float16")), np.arange(127))


def test_empty_arrays():
    none = mx.quantize(mx.zeros((0, 64)))
    assert [part.shape for part in none] == [(0, 8), (0, 1), (0, 1)]
    assert mx.dequantize(*none).shape == (0, 64)
    assert mx.quantized_matmul(mx.ones((2, 64)), *none).shape == (2, 0)
    assert_equal(mx.quantized_matmul(mx.ones((2, 0)), *none, transpose=False), np.zeros((2, 64)))
    assert mx.quantized_matmul(mx.ones((0, 64)), *mx.quantize(mx.ones((3, 64)))).shape == (0, 3)
    assert mx.hadamard_transform(mx.ones((0, 8))).shape == (0, 8)


def test_errors_say_what_does_not_fit():
    w, x = mx.ones((4, 128)), mx.ones((2, 128))
    codes, scales, biases = parts = mx.quantize(w)
    for message, call in {
        "mode must be .* got 'int4'": lambda: mx.quantize(w, mode="int4"),
        "bits must be .* got 7": lambda: mx.quantize(w, bits=7),
        "group_size must be .* got 16": lambda: mx.quantize(w, 16),
        "mxfp4 has group_size 32": lambda: mx.quantize(w, 64, mode="mxfp4"),
        r"multiple of the group size 64, got shape \(4, 96\)": lambda: mx.quantize(w[:, :96]),
        "at least two axes": lambda: mx.quantize(w[0]),
        "only real floats .* got int32": lambda: mx.quantize(w.astype(mx.int32)),
        "only nvfp4 has a global scale": lambda: mx.quantize(w, global_scale=mx.array(1.0)),
        "must be one float32": lambda: mx.quantize(w, mode="nvfp4", global_scale=x),
        "as uint32, got float32": lambda: mx.dequantize(w, scales, biases),
        "needs biases": lambda: mx.dequantize(codes, scales),
        "whole groups of 64 codes of 3 bits": lambda: mx.dequantize(*parts, bits=3),
        r"scales must have shape \(4, 1\) .* got \(4, 2\)": lambda: mx.dequantize(*parts, bits=8),
        r"biases must have shape \(4, 2\)": lambda: mx.dequantize(codes, scales, biases[:1]),
        "mxfp4 scales must be uint8": lambda: mx.dequantize(codes, w[:, :4], mode="mxfp4"),
        "last axis of x must be 4 ": lambda: mx.quantized_matmul(x, *parts, transpose=False),
        "do not broadcast": lambda: mx.gather_qmm(x, *parts, mx.arange(2), mx.arange(3)),
        "got 'affine'": lambda: mx.qqmm(x, w, mode="affine"),
        "needs its scales": lambda: mx.qqmm(x, codes),
        "or neither": lambda: mx.qqmm(x, w, global_scale_x=mx.array(1.0)),
        "expected uint8": lambda: mx.from_fp8(x),
        r"times 1, 12, 20 or 28, got shape \(2, 6\)": lambda: mx.hadamard_transform(x[:, :6]),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def sylvester(values):
    length = values.shape[-1]
    for apart in 2 ** np.arange(length.bit_length() - 1):
        first, second = np.moveaxis(values.reshape(-1, 2, apart), 1, 0)
        values = np.stack([first + second, first - second], 1).reshape(values.shape)
    return values


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", FLOATS)
def test_hadamard_transform(dtype):
    rng = np.random.default_rng(0)
    for length in [1, 2, 8, 32, 64, 256, 2048, 8192, 16384]:
        x = sample(rng, (2, 3, length), dtype)
        result = mx.hadamard_transform(put(x, dtype)[1])
        assert result.dtype.name == dtype
        assert_close(result, sylvester(wide(x[1])) / np.sqrt(length), 1 if "16" in dtype else 4)


@pytest.mark.parametrize(
    ("order", "second_row"),
    [(12, "--+-+-+-+-+-"), (20, "-+----+---+++---+-++"), (28, "-+-----+++-----+-+--+-+--++-")],
)
def test_hadamard_transforms_of_other_orders(order, second_row):
    matrix = wide(get(mx.hadamard_transform(mx.eye(order, dtype=mx.int32), 1.0))).T
    assert np.array_equal(matrix @ matrix.T, order * np.eye(order))
    assert "".join("+" if each == 1 else "-" for each in matrix[1]) == second_row
    x = sample(np.random.default_rng(0), (3, order, 64), "bfloat16")
    result = mx.hadamard_transform(put(x, "bfloat16").reshape(3, -1), 0.25)
    assert_close(result, (matrix @ sylvester(wide(x))).reshape(3, -1) / 4, 1)
