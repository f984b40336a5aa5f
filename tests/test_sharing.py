"""NumPy and DLPack: what is copied, what is shared, and what a write can change."""

import gc

import numpy as np
import pytest
import wootz.core as mx
from support import DTYPES, assert_equal, put, sample

NUMPY_DTYPES = [dtype for dtype in DTYPES if dtype != "bfloat16"]


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_round_trips(dtype):
    values = sample(np.random.default_rng(0), (3, 4), dtype)
    for x in (put(values, dtype), mx.from_dlpack(values)):
        for back in (np.array(x), np.from_dlpack(x, device="cpu")):
            assert back.dtype == values.dtype
            np.testing.assert_array_equal(back, values)


@pytest.mark.parametrize("count", [24, 600_000])
@pytest.mark.parametrize(
    "layout",
    [
        np.asfortranarray,
        lambda a: a[::-1, ::2],
        lambda a: np.broadcast_to(a[0], a.shape),
        lambda a: a.astype(">f4"),
        lambda a: (a + 1j).astype(">c16"),
        lambda a: np.frombuffer(b"x" + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
        lambda a: np.rec.fromarrays([a, a.astype(np.int8)])["f0"],
    ],
)
def test_any_numpy_layout_comes_in(layout, count):
    values = layout(np.arange(count, dtype=np.float32).reshape(4, -1))
    assert_equal(mx.array(values), values)


def test_outside_data_is_copied_unless_sharing_is_asked_for():
    values = np.zeros(9, np.float32)
    copies = [mx.array(values), mx.asarray(values), mx.from_dlpack(values, copy=True)]
    shares = [mx.from_dlpack(values[1:]), mx.asarray(values[:0:-1], copy=False)]
    for step in (1, 2):
        values[:] = step
        assert [x.sum().item() for x in copies + shares] == [0, 0, 0, 8 * step, 8 * step]
    with pytest.raises(ValueError, match="needs a copy"):
        mx.asarray(values, mx.int32, copy=False)


def test_shared_memory_is_never_overwritten():
    values = np.ones(1000, np.float32)
    x = mx.from_dlpack(values)
    x += 1
    x[0] = 5
    mx.eval(x)
    assert (values == 1).all()

    exported = np.asarray(x)
    x *= 2
    mx.eval(x)
    assert exported[1] == 2


def test_a_write_through_an_export_changes_that_array_and_nothing_made_before():
    x = put(np.zeros(4))
    pending, view, lazy_view, same = x + 1, x[:2], x[::-1], mx.array(x)
    mx.eval(view)
    first = np.asarray(x)
    first[:] = 5
    later = x + 1
    np.asarray(x)[0] = 7
    assert x.tolist() == first.tolist() == [7, 5, 5, 5]
    assert later.tolist() == [6] * 4 and pending.tolist() == [1] * 4
    assert not (view.any() or lazy_view.any() or same.any())


def test_a_write_to_a_constant_is_seen():
    x = mx.array(1.0)
    np.asarray(x)[...] = 3
    assert (x.item(), (mx.ones(1) * x).item()) == (3, 3)


def test_an_export_needs_no_copy_and_outlives_its_array():
    x = mx.arange(1 << 16, stream=mx.cpu)
    mx.eval(x)
    before = mx.get_active_memory()
    values = np.from_dlpack(x)
    assert np.shares_memory(values, np.asarray(x)) and mx.get_active_memory() == before
    del x
    gc.collect()
    mx.eval(mx.zeros(1 << 16, mx.int32, stream=mx.cpu))
    np.testing.assert_array_equal(values, np.arange(1 << 16))


def test_read_only_memory_stays_so():
    values = np.arange(3)
    values.flags.writeable = False
    assert not np.asarray(mx.from_dlpack(values)).flags.writeable


def test_buffers_and_bfloat16():
    x = mx.arange(6, dtype=mx.uint8).reshape(2, 3).T
    assert bytes(x) == bytes([0, 3, 1, 4, 2, 5])
    assert_equal(mx.array(b"ab"), [97, 98])
    half = mx.ones(2, mx.bfloat16)
    assert (
        mx.from_dlpack(half.__dlpack__()).tolist() == np.array(half, np.float32).tolist() == [1, 1]
    )
    with pytest.raises(TypeError, match="NumPy has no bfloat16"):
        np.array(half)


@pytest.mark.gpu
def test_gpu_memory_is_shared_with_pytorch():
    torch = pytest.importorskip("torch")
    theirs = torch.arange(12.0, device="cuda").reshape(3, 4)
    ours = mx.from_dlpack(theirs[:, 1:])
    theirs += 1
    assert_equal(ours * 2, 2 * theirs[:, 1:].cpu().numpy())
    assert_equal(mx.negative(ours, stream=mx.cpu), -theirs[:, 1:].cpu().numpy())
    assert_equal(mx.array(theirs.bfloat16()), theirs.cpu().numpy())

    result = ours + 1
    back = torch.from_dlpack(result)
    assert back.is_cuda and back.data_ptr() == torch.from_dlpack(result).data_ptr()
    back.zero_()
    assert result.sum().item() == 0


@pytest.mark.gpu
def test_data_is_read_back_whole_while_its_upload_is_still_queued():
    busy = mx.ones((4096, 4096))
    for value in range(5):
        mx.async_eval(busy @ busy)
        values = np.full(1 << 14, value, np.int32)
        np.testing.assert_array_equal(np.array(mx.array(values)), values)
