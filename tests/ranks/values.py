"""What the collectives give, in a group of any size."""

import functools

import numpy as np
import pytest
import wootz.core as mx
from support import DTYPES, FLOATS, assert_close, assert_equal, get, put, rounded, sample, wide
from wootz.core import distributed as dist


def of_each(size, shape, dtype="float32", seed=0):
    """Every rank's values, which every rank can work out."""
    return sample(np.random.default_rng(seed), (size, *shape), dtype)


def added_in_turn(values, dtype):
    summands = values.astype(np.float32) if dtype == "float16" else values
    return rounded(functools.reduce(np.add, summands), dtype)


def check_every_dtype(rank, size):
    for dtype in DTYPES:
        values = of_each(size, (2 * size, 3), dtype)
        x, total = put(values[rank], dtype), added_in_turn(values, dtype)
        for op, expected in [
            (dist.all_sum, total),
            (dist.sum_scatter, total[2 * rank : 2 * rank + 2]),
            (dist.all_min, values.min(0)),
            (dist.all_max, values.max(0)),
            (dist.all_gather, np.concatenate(values)),
        ]:
            result = op(x)
            assert result.dtype == x.dtype
            assert_equal(result, expected)


def check_sums_where_the_method_changes(rank, size):
    others = max(size - 1, 1)
    one_round, piece = 8192 // others, 131072 // others
    cases = [(n, "float32") for n in [one_round, one_round + 1, size * piece - 1, size * piece + 1]]
    for length, dtype in [*cases, (600_001, "bfloat16"), (70_001, "complex64"), (40_001, "int8")]:
        values = of_each(size, (length + 1,), dtype)
        x, total = put(values[rank], dtype)[1:], added_in_turn(values, dtype)[1:]
        assert_equal(dist.all_sum(x), total)
        even = length - length % size
        assert_equal(dist.sum_scatter(x[:even]), np.split(total[:even], size)[rank])


def check_half_types_are_added_in_float32(rank, size):
    for dtype, large in [(mx.bfloat16, 256), (mx.float16, 2048)]:
        total = dist.all_sum(mx.array(large if rank == 0 else 1, dtype))
        assert_equal(total, rounded(large + size - 1, dtype.name))


def check_nan_propagates(rank, size):
    values = np.where(np.eye(size, size + 1), np.nan, of_each(size, (size + 1,)))
    for dtype in FLOATS:
        exact = rounded(values, dtype)
        assert_equal(dist.all_max(put(exact[rank], dtype)), exact.max(0))
        assert_equal(dist.all_min(put(exact[rank], dtype)), exact.min(0))


def check_layouts(rank, size):
    values = of_each(size, (6, 4))
    for view in [
        lambda x, _: x.T,
        lambda x, _: x[::-2, 1:],
        lambda x, _: x[1:] * 2,
        lambda x, xp: xp.broadcast_to(x[0], (5, 4)),
    ]:
        x, views = view(put(values[rank]), mx), np.array([view(each, np) for each in values])
        assert_close(dist.all_sum(x), wide(views).sum(0))
        assert_equal(dist.all_max(x), views.max(0))
        assert_equal(dist.all_gather(x), np.concatenate(views))
    assert_equal(dist.all_sum(mx.ones(3), stream=mx.cpu), [size] * 3)


def check_scalars_and_empty_arrays(rank, size):
    assert (dist.all_max(rank).item(), dist.all_min(rank).item()) == (size - 1, 0)
    assert get(dist.all_gather(rank)).ravel().tolist() == list(range(size))
    empty = mx.zeros((size, 0))
    for op, rows in [
        (dist.all_sum, size),
        (dist.all_min, size),
        (dist.all_gather, size * size),
        (dist.sum_scatter, 1),
    ]:
        assert get(op(empty)).shape == (rows, 0)


def check_split(rank, size):
    world = dist.init()
    same_parity = list(range(rank % 2, size, 2))
    for key, members in [(-1, same_parity), (size - rank, same_parity[::-1]), (0, same_parity)]:
        group = world.split(rank % 2, key)
        assert (group.rank(), group.size()) == (members.index(rank), len(members))
        assert_equal(dist.all_gather(mx.array([rank]), group=group), members)
        assert dist.all_sum(dist.all_sum(rank, group=group)).item() == sum(
            sum(range(each % 2, size, 2)) for each in range(size)
        )
    assert group.split(rank).size() == 1


def check_bad_arguments(rank, size):
    for peer in [rank, size, -1]:
        with pytest.raises(ValueError, match=f"send: .* another member of the group, got {peer}"):
            dist.send(1, peer)
        with pytest.raises(ValueError, match=r"recv: .* another member"):
            dist.recv(2, mx.float32, peer)
    for shape in [(), (size + 1,)] if size > 1 else []:
        with pytest.raises(ValueError, match=f"a first axis that {size} ranks can share"):
            dist.sum_scatter(mx.zeros(shape))


def check_derivatives(rank, size):
    # Ties between ranks share the gradient of an extreme.
    values = np.round(of_each(size, (size, 3)))
    tangents, weights = of_each(size, (size, 3), seed=1), of_each(size, (size, 3), seed=2)
    x, t, shared = put(values[rank]), put(tangents[rank]), weights[0]
    leads = values == values.max(0)
    leads = leads / leads.sum(0)
    for op, cotangent, gradient, tangent in [
        (dist.all_sum, shared, shared, tangents.sum(0)),
        (dist.all_max, shared, shared * leads[rank], (tangents * leads).sum(0)),
        (dist.all_gather, np.concatenate(weights), weights[rank], np.concatenate(tangents)),
        (dist.sum_scatter, shared[rank : rank + 1], shared, tangents.sum(0)[rank : rank + 1]),
    ]:
        for fun in [op, mx.checkpoint(op), mx.compile(op)]:
            assert_close(mx.vjp(fun, [x], [put(cotangent)])[1][0], gradient)
            assert_close(mx.jvp(fun, [x], [t])[1][0], tangent)


def check_second_derivatives(rank, size):
    values, directions = wide(of_each(size, (3,))), wide(of_each(size, (3,), seed=1))
    x, v = put(values[rank]), put(directions[rank])
    expected = 6 * values.sum(0) * directions.sum(0)
    for total in [dist.all_sum, lambda x: dist.all_gather(x[None]).sum(0)]:
        for wrap in [lambda fun: fun, mx.checkpoint]:
            gradient = mx.grad(wrap(lambda x, total=total: (total(x) ** 3).sum()))
            assert_close(mx.jvp(gradient, [x], [v])[1][0], expected, 16)
            assert_close(mx.vjp(gradient, [x], [v])[1][0], expected, 16)


def check_a_tangent_that_only_one_rank_has(rank, size):
    def from_first(x):
        return dist.all_sum(x * x if rank == 0 else mx.zeros(2))

    assert_equal(mx.jvp(from_first, [mx.array([1.0, 2])], [mx.ones(2)])[1][0], [2, 4])


def check_vmap(rank, size):
    x = put(of_each(size, (2 * size, 3, 2))[rank])
    for op in [dist.all_sum, dist.all_min, dist.all_gather, dist.sum_scatter]:
        assert_equal(mx.vmap(op, 1)(x), np.stack([get(op(x[:, i])) for i in range(3)]))
    assert_equal(
        mx.vmap(dist.all_gather)(x[0, :, 0]), [get(dist.all_gather(each)) for each in x[0, :, 0]]
    )
    scaled, total = mx.vmap(lambda x: (x * dist.all_sum(1), dist.all_sum(1)), out_axes=(0, None))(x)
    assert_equal(scaled, get(x) * size)
    assert total.item() == size
