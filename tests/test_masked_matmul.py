"""Products that skip or pick their work: block_masked_mm, gather_mm and segmented_mm."""

import itertools

import numpy as np
import pytest
import wootz.core as mx
from products import assert_product, masked_case, matrix, stored
from support import FLOATS, assert_equal, get, kinds, put, sample, wide

MASKS = ["mask_out", "mask_lhs", "mask_rhs"]
COMBINATIONS = [names for count in (1, 2, 3) for names in itertools.combinations(MASKS, count)]
pytestmark = pytest.mark.usefixtures("gemm")


def check(*arguments, **options):
    result, *expected = masked_case(*arguments, **options)
    assert kinds(result) == ["matmul"]
    assert_product(result, *expected)
    assert not get(result)[np.broadcast_to(expected[-1] == 0, result.shape)].any()


@pytest.mark.each_target
@pytest.mark.parametrize("names", COMBINATIONS, ids="+".join)
@pytest.mark.parametrize("block", [32, 64, 128])
def test_each_combination_of_masks(block, names):
    check((328, 456, 584), "bfloat16", block, names)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("transposed", list(np.ndindex(2, 2)))
@pytest.mark.parametrize(("block", "names"), [(32, MASKS), (32, ["mask_rhs"]), (64, ["mask_lhs"])])
def test_dtypes_and_transposes(block, names, transposed, dtype):
    check((200, 264, 296), dtype, block, names, transposed=transposed)


@pytest.mark.parametrize("transposed", [(0, 0), (1, 1)])
@pytest.mark.parametrize("name", ["mask_lhs", "mask_rhs"])
@pytest.mark.parametrize("block", [32, 64])
@pytest.mark.parametrize("side", [1024, 2040])
def test_many_whole_tiles(side, block, name, transposed):
    check((side, 600, side), "bfloat16", block, [name], transposed=transposed, density=0.25)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(
    "size",
    # Edge tiles and unaligned rows; a split k; more tiles than a GPU has processors.
    [
        (31, 33, 65),
        (129, 67, 257),
        (513, 131, 517),
        (64, 9000, 72),
        (1700, 96, 2600),
        (8, 64, 8300),
    ],
)
def test_sizes(size, dtype):
    check(size, dtype, 32, MASKS)
    check(size, dtype, 64, ["mask_rhs"])


@pytest.mark.each_target
@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
@pytest.mark.parametrize("transposed", [(0, 0), (1, 1)])
@pytest.mark.parametrize(
    "size", [(300, 520, 1), (1, 520, 304), (77, 333, 3), (4, 40_000, 70), (1, 99, 1)]
)
def test_vectors(size, transposed, dtype):
    check(size, dtype, 64, MASKS, transposed=transposed)
    check(size, dtype, 32, MASKS, transposed=transposed, scaled=True)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("names", [["mask_out"], ["mask_lhs"], MASKS], ids="+".join)
def test_float_masks_scale(names, dtype):
    check((136, 200, 264), dtype, 64, names, scaled=True)


@pytest.mark.parametrize("density", [0, 1])
@pytest.mark.parametrize("name", MASKS)
def test_empty_and_full_masks(name, density):
    check((200, 136, 264), "float16", 64, [name], density=density)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_batches_broadcast(dtype):
    rng = np.random.default_rng(0)
    (x, a), (y, b) = matrix(rng, (3, 1, 72, 96), dtype), matrix(rng, (2, 96, 40), dtype)
    lhs, rhs = rng.random((4, 1, 1, 3, 3)) < 0.5, np.array([True, False])
    result = mx.block_masked_mm(x, y, 32, mask_lhs=mx.array(lhs), mask_rhs=mx.array(rhs))
    assert_product(
        result, a * lhs.repeat(32, -1).repeat(32, -2)[..., :72, :], b * rhs.repeat(32)[:40]
    )


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("block", [32, 64])
@pytest.mark.parametrize("swap", [False, True])
def test_nan_reaches_only_the_blocks_that_do_not_skip_it(swap, block, dtype):
    a, b, mask = np.ones((4 * block, 2 * block)), np.ones((2 * block, 72)), np.ones((4, 2), bool)
    b[block + 3, 5], mask[::2, 1] = np.nan, False
    expected = np.where(mask[:, 1].repeat(block)[:, None], a @ b, block)
    if swap:
        result = mx.block_masked_mm(
            put(b.T, dtype), put(a.T, dtype), block, mask_rhs=mx.array(mask.T)
        ).T
    else:
        result = mx.block_masked_mm(put(a, dtype), put(b, dtype), block, mask_lhs=mx.array(mask))
    assert_equal(result, expected)


def test_an_epilogue_follows_the_masks():
    result, a, b, scale = masked_case((200, 136, 264), "float32", 64, MASKS)
    result = mx.maximum(result + 1, 0)
    assert kinds(result) == ["matmul"]
    np.testing.assert_allclose(get(result), np.maximum(a @ b * scale + 1, 0), atol=1e-4)


def test_a_wrong_mask_is_told_the_right_shape():
    a, b = mx.ones((5, 100, 70)), mx.ones((70, 33))
    with pytest.raises(ValueError, match=r"mask_lhs must broadcast to \(5, 4, 3\) .* got \(3, 4\)"):
        mx.block_masked_mm(a, b, 32, mask_lhs=mx.ones((3, 4)))
    with pytest.raises(ValueError, match="block_size must be 32, 64 or 128, got 16"):
        mx.block_masked_mm(a, b, 16)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("order", ["sorted", "shuffled"])
@pytest.mark.parametrize(("count", "m", "k"), [(700, 1, 72), (3, 1, 72), (50, 3, 33), (6, 150, 40)])
def test_gather_mm(count, m, k, order, dtype):
    rng = np.random.default_rng(0)
    (x, a), (y, b) = (
        matrix(rng, (count, m, k), dtype),
        matrix(rng, (5, k, 264), dtype, transposed=True),
    )
    experts = rng.choice([0, 1, 1, 1, 3, 4], count)
    experts = np.sort(experts) if order == "sorted" else experts
    result = mx.gather_mm(x, y, rhs_indices=mx.array(experts, mx.uint32), sorted_indices=True)
    assert_product(result, a, b[experts])


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_gather_mm_broadcasts_its_indices(dtype):
    rng = np.random.default_rng(0)
    (x, a), (y, b) = matrix(rng, (40, 1, 1, 64), dtype), matrix(rng, (2, 3, 64, 48), dtype)
    picks, rows = rng.integers(-6, 6, (40, 2)), rng.integers(0, 40, (40, 1))
    b = b.reshape(6, 64, 48)
    assert_product(mx.gather_mm(x, y, None, mx.array(picks)), a, b[picks])
    assert_product(mx.gather_mm(x, y, mx.array(rows), mx.array(picks)), a[rows, 0], b[picks])
    assert_product(mx.gather_mm(x, y[0, 0], mx.array(rows)), a[rows, 0], b[0])
    bias = put(np.ones((40, 2, 1, 1)), dtype)
    assert_equal(mx.gather_mm(x * 0, y, None, mx.array(picks)) + bias, np.ones((40, 2, 1, 48)))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("m", "k", "n"), [(40, 304, 136), (1, 304, 70), (16, 5000, 16)])
def test_segmented_mm(m, k, n, dtype):
    rng = np.random.default_rng(0)
    a, b = sample(rng, (m, k), dtype), sample(rng, (k, n), dtype)
    segments = np.array([[[1, 37], [37, 37]], [[37, k], [200, 100]]])
    inside = (segments[..., :1] <= np.arange(k)) & (np.arange(k) < segments[..., 1:])
    spoiled = np.where(np.arange(k) == 0, np.nan, a)
    result = mx.segmented_mm(stored(spoiled, dtype), put(b, dtype), mx.array(segments, mx.uint32))
    assert_product(result, wide(a) * inside[..., None, :], wide(b))


@pytest.mark.parametrize("count", [2, 100])
def test_indices_out_of_range(count):
    a, b = mx.ones((count, 1, 8)), mx.ones((3, 8, 8))
    with pytest.raises(IndexError, match="gather_mm: index 3 is out of range"):
        mx.eval(mx.gather_mm(a, b, rhs_indices=mx.full(count, 3)))
    with pytest.raises(IndexError, match="segmented_mm: index 9 is out of range"):
        mx.eval(mx.segmented_mm(b[0], b[0], mx.array([[0, 9]])))
