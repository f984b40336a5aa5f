import numpy as np
import pytest
import wootz.core as mx
from quantized import (
    DTYPES,
    FLOAT_MODES,
    FORMATS,
    FOUR_BITS,
    assert_quantized_product,
    decode,
    each_format,
    encode,
    product_case,
    put_parts,
    random_parts,
    weights,
)
from support import (
    assert_close,
    assert_equal,
    get,
    kinds,
    put,
    sample,
    unfused,
    wide,
)


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", DTYPES)
@each_format(FORMATS)
def test_every_format_in_each_regime(format, dtype):
    # An odd number of groups leaves the kernels' last steps short.
    length = 5 * max(format[2], 32)
    for m in [1, 3, 7, 150]:
        assert_quantized_product(*product_case((m, length, 70), format, dtype))
    assert_quantized_product(*product_case((40, 640, 70), format, dtype))
    for m in [1, 40]:
        assert_quantized_product(*product_case((m, 70, length), format, dtype, transpose=False))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "m", [2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 16, 17, 32, 33, 48, 49, 64, 65, 127, 128, 129, 300]
)
def test_each_count_of_rows(m, dtype):
    assert_quantized_product(*product_case((m, 1344, 301), FOUR_BITS, dtype))
    assert_quantized_product(*product_case((m, 1100, 320), FOUR_BITS, dtype, transpose=False))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "size",
    [
        (1, 128, 1),
        (1, 20096, 35),
        (12, 9088, 24),
        (70, 9088, 24),
        (1, 128, 40001),
        (12, 128, 40001),
    ],
)
def test_long_and_wide_matrices(size, dtype):
    m, k, n = size
    assert_quantized_product(*product_case(size, ("affine", 4, 128), dtype))
    assert_quantized_product(*product_case((m, n, k), ("affine", 4, 128), dtype, transpose=False))


@pytest.mark.parametrize("transpose", [True, False])
@pytest.mark.parametrize("size", [(520, 192, 2304), (1023, 320, 4224), (1024, 192, 128)])
def test_many_tiles(size, transpose):
    assert_quantized_product(*product_case(size, ("affine", 4, 32), "float16", transpose))


@pytest.mark.parametrize("transpose", [True, False])
@pytest.mark.parametrize("m", [150, 320, 321, 385, 449])
def test_rows_that_fill_tiles_of_each_width(m, transpose):
    assert_quantized_product(*product_case((m, 128, 8448), FOUR_BITS, "bfloat16", transpose))


@pytest.mark.each_target
@pytest.mark.parametrize("m", [1, 12, 150])
def test_lines_of_an_odd_number_of_the_smallest_groups(m):
    assert_quantized_product(*product_case((m, 80, 37), FLOAT_MODES[2], "bfloat16"))
    assert_quantized_product(
        *product_case((m, 37, 80), FLOAT_MODES[2], "bfloat16", transpose=False)
    )


@pytest.mark.parametrize("m", [1, 12, 150])
def test_operands_that_are_views(m, gemm):
    rng = np.random.default_rng(0)
    arrays, w = weights(rng, (41, 192), FOUR_BITS, "bfloat16")
    x = sample(rng, (m, 192), "bfloat16")

    def shifted(a):
        flat = mx.concatenate([a.reshape(-1)[:1], a.reshape(-1)])
        mx.eval(flat)
        return flat[1:].reshape(a.shape)

    assert_quantized_product(
        mx.quantized_matmul(*map(shifted, [put(x, "bfloat16"), *arrays])), wide(x), w.T
    )
    turned = put(x.T.copy(), "bfloat16").T
    assert_quantized_product(
        mx.quantized_matmul(turned, *(a[::2] for a in arrays)), wide(x), w[::2].T
    )


@pytest.mark.parametrize("m", [1, 12, 150])
def test_a_bad_scale_spoils_only_its_own_line(m):
    rng = np.random.default_rng(0)
    format = ("affine", 4, 32)
    parts, x = random_parts(rng, (20, 96), format, "bfloat16"), sample(rng, (m, 96), "bfloat16")
    parts[1][7, 0] = parts[2][7, 0] = np.nan
    result = mx.quantized_matmul(
        put(x, "bfloat16"), *put_parts(parts, format, "bfloat16"), group_size=32
    )
    assert_quantized_product(result, wide(x), decode(parts, format).T)


@pytest.mark.parametrize("transpose", [True, False])
@pytest.mark.parametrize(
    ("rows", "batch"), [((), ()), ((), (3,)), ((2, 3, 1), ()), ((2, 1, 2), (3,)), ((3, 40), (2, 1))]
)
def test_batches_broadcast(rows, batch, transpose):
    rng = np.random.default_rng(0)
    arrays, w = weights(rng, (*batch, 64, 128), FOUR_BITS, "float16")
    w = w.swapaxes(-1, -2) if transpose else w
    x = sample(rng, (*rows, w.shape[-2]), "float16")
    assert_quantized_product(mx.quantized_matmul(put(x, "float16"), *arrays, transpose), wide(x), w)


@pytest.mark.parametrize(
    ("of_x", "of_scales", "of_result"),
    [
        ("float32", "bfloat16", "float32"),
        ("bfloat16", "float16", "float32"),
        ("int8", "float16", "float16"),
        ("float64", "float64", "float64"),
    ],
)
def test_promotion(of_x, of_scales, of_result):
    rng = np.random.default_rng(0)
    arrays, w = weights(rng, (24, 128), FOUR_BITS, of_scales)
    for x in [sample(rng, (m, 128), of_x) for m in (1, 40)]:
        result = mx.quantized_matmul(put(x, of_x), *arrays)
        assert result.dtype.name == of_result
        assert_quantized_product(result, wide(x), w.T)


@pytest.mark.parametrize("m", [1, 12, 150])
def test_an_epilogue_is_fused_and_changes_no_bit(m):
    bias = put(np.arange(72) / 8, "bfloat16")

    def layer():
        return mx.maximum(product_case((m, 256, 72), FOUR_BITS, "bfloat16")[0] + bias, 0)

    assert kinds(layer()) == ["matmul"]
    with unfused():
        expected = get(layer())
    assert_equal(layer(), expected)


@pytest.mark.parametrize("transpose", [True, False])
@pytest.mark.parametrize(
    ("tokens", "dtype"),
    [(1, "float16"), (20, "bfloat16"), (20, "float32"), (100, "float16"), (400, "bfloat16")],
)
def test_experts(tokens, dtype, transpose):
    rng = np.random.default_rng(0)
    arrays, w = weights(rng, (5, 192, 128), FOUR_BITS, dtype)
    w = w.swapaxes(-1, -2) if transpose else w
    x = sample(rng, (tokens, 1, 1, w.shape[-2]), dtype)
    picks = rng.integers(-5, 5, (tokens, 2))
    routed = mx.gather_qmm(
        put(x, dtype), *arrays, rhs_indices=put(picks, "int32"), transpose=transpose
    )
    assert_quantized_product(routed, wide(x), w[picks])
    in_order = np.sort(picks[:, :1] % 5, 0)
    routed = mx.gather_qmm(
        put(x, dtype), *arrays, None, put(in_order, "uint32"), transpose, sorted_indices=True
    )
    assert_quantized_product(routed, wide(x), w[in_order])


@pytest.mark.gpu
@pytest.mark.parametrize("transpose", [True, False])
def test_more_values_than_32_bits_can_number(transpose):
    rng = np.random.default_rng(0)
    arrays, w = weights(rng, (1, 256, 256), ("affine", 2, 128), "bfloat16")
    arrays = [mx.concatenate([mx.zeros((70_000, *a.shape[1:]), a.dtype), a]) for a in arrays]
    for m in [1, 9, 70]:
        x = sample(rng, (m, 256), "bfloat16")
        result = mx.gather_qmm(put(x, "bfloat16"), *arrays, None, mx.array(-1), transpose, 128, 2)
        assert_quantized_product(result, wide(x), w[0].T if transpose else w[0])


def test_both_indices_and_a_global_scale_for_each_matrix():
    rng = np.random.default_rng(0)
    arrays, w = weights(rng, (2, 2, 24, 64), FLOAT_MODES[2], "float32")
    x, scales = sample(rng, (3, 2, 64), "float32"), np.array([[1.0, 2], [4, 8]])
    left, right = np.array([[2], [0]]), np.array([3, 0, 1])
    result = mx.gather_qmm(
        put(x),
        *arrays,
        None,
        mx.array(left),
        mx.array(right),
        mode="nvfp4",
        global_scale=put(scales * 2688),
    )
    w = (w * scales[..., None, None]).reshape(4, 24, 64).swapaxes(-1, -2)
    assert_quantized_product(result, wide(x)[left], w[right])
    with pytest.raises(IndexError, match="gather_qmm"):
        mx.eval(mx.gather_qmm(put(x), *arrays, rhs_indices=mx.array([4]), mode="nvfp4"))


@each_format(FLOAT_MODES)
def test_qqmm(format):
    rng = np.random.default_rng(0)
    x, w = sample(rng, (2, 3, 96), "bfloat16"), sample(rng, (2, 40, 96), "bfloat16")
    a, b = put(x, "bfloat16"), put(w, "bfloat16")
    x, w = (decode(encode(each, format, "bfloat16"), format) for each in (x, w))
    assert_quantized_product(mx.qqmm(a, b[0], mode=format[0]), x, w[0].T)
    picked = mx.gather_qqmm(
        a, *mx.quantize(b, mode=format[0]), rhs_indices=mx.array([1, 0]), mode=format[0]
    )
    assert_quantized_product(picked, x, w[::-1].swapaxes(-1, -2))


def test_gradients_pass_straight_through_qqmm():
    rng = np.random.default_rng(0)
    x, w = sample(rng, (3, 32), "float32"), sample(rng, (5, 32), "float32")
    of_x, of_w = mx.grad(lambda x, w: mx.qqmm(x, w).sum(), (0, 1))(put(x), put(w))
    assert_close(of_x, np.ones((3, 5)) @ w)
    assert_close(of_w, np.ones((5, 3)) @ x)
    arrays, w = weights(rng, (5, 32), FLOAT_MODES[2], "float32")
    assert_close(mx.grad(lambda x: mx.qqmm(x, *arrays).sum())(put(x)), np.ones((3, 5)) @ w, 8)


def test_qqmm_with_global_scales():
    rng = np.random.default_rng(0)
    x, w = put(1e4 * rng.standard_normal((3, 64))), put(1e-5 * rng.standard_normal((40, 64)))
    scales = [mx.abs(each).max() for each in (x, w)]
    a, b = (
        get(
            mx.dequantize(
                *mx.quantize(each, mode="nvfp4", global_scale=scale),
                None,
                16,
                4,
                "nvfp4",
                scale,
                mx.float32,
            )
        )
        for each, scale in zip((x, w), scales, strict=True)
    )
    assert_quantized_product(
        mx.qqmm(x, w, global_scale_x=scales[0], global_scale_w=scales[1]), wide(a), wide(b).T
    )


@pytest.mark.cpu
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
def test_gpu_kernels_compile(architecture, tmp_path, monkeypatch):
    monkeypatch.setenv("WOOTZ_CACHE_DIR", str(tmp_path))
    results = [
        product_case((m, 128, 256), FORMATS[format], dtype, transpose)[0]
        for m, format, dtype, transpose in [
            (1, 1, "float32", True),
            (1, 7, "float16", False),
            (9, 8, "bfloat16", True),
            (300, 3, "float16", True),
            (40, 6, "float32", False),
            (40, 2, "bfloat16", False),
        ]
    ]
    arrays, _ = weights(np.random.default_rng(0), (3, 32, 64), FOUR_BITS, "bfloat16")
    x = put(np.ones((20, 1, 64)), "bfloat16")
    results += [mx.gather_qmm(x, *arrays, rhs_indices=put(np.ones(20), "int32"))]
    results += [mx.dequantize(*arrays), mx.hadamard_transform(put(np.ones(4096)))]
    assert mx.precompile(results, architecture=architecture) > len(results)
