import threading

import numpy as np
import pytest
import scipy.stats
import wootz.core as mx
from support import FLOATS, assert_close, assert_equal, get, kinds, put, wide

random = mx.random


def words(seed, count):
    """Threefry-2x32, laid out as MLX's streams are."""
    half = (count + 1) // 2
    a = np.arange(half, dtype=np.uint32)
    b = np.where(a + half < count, a + half, 0).astype(np.uint32)
    schedule = [seed >> 32, seed & 0xFFFFFFFF]
    schedule.append(schedule[0] ^ schedule[1] ^ 0x1BD11BDA)
    a, b = a + schedule[0], b + schedule[1]
    for step in range(20):
        by = [13, 15, 26, 6, 17, 29, 16, 24][step % 8]
        a = a + b
        b = (b << by | b >> 32 - by) ^ a
        if step % 4 == 3:
            done = step // 4 + 1
            a, b = a + schedule[done % 3], b + schedule[(done + 1) % 3] + done
    return np.concatenate([a, b])[:count]


@pytest.mark.each_target
@pytest.mark.parametrize("count", [1, 2, 63, 64, 65, 100001])
def test_streams(count):
    seed = 0x123456789ABCDEF0
    key = random.key(seed)
    assert_equal(random.split(key, count), words(seed, 2 * count).reshape(-1, 2))
    mx.eval(key)
    fractions = words(seed, count).astype(np.float32) / 2**32
    assert_equal(random.uniform(shape=(count,), key=key), fractions)
    assert_equal(random.bernoulli(0.25, (count,), key), fractions < 0.25)
    assert_equal(random.randint(-5, 5, (count,), key=key), np.floor(fractions * 10 - 5))
    assert_equal(random.permutation(count, key=key), np.argsort(words(seed, count), stable=True))


def test_values_that_mlx_gives():
    key = random.key(0)
    assert random.split(key).tolist() == [[4146024105, 967050713], [2718843009, 1272950319]]
    assert_close(random.normal((3,), key=key), [1.8160871267, -0.4826230109, 0.3398892581])
    for got, printed in [
        (random.normal((2,), mx.complex64, key=key), [1.28417 - 0.533784j, 0.240338 - 0.378186j]),
        (random.truncated_normal(-1, 1, (3,), key=key), [0.906521, -0.322637, 0.22965]),
        (random.laplace((3,), loc=1, scale=2, key=key), [-4.33698, 1.92609, 0.381344]),
        (random.gumbel((3,), mx.float16, key=key), [3.34375, -0.145142, 0.781738]),
        (
            random.multivariate_normal([0, 1], [[2, 1], [1, 3]], (2,), key=key),
            [[2.25435, 0.305796], [0.294039, 0.200521]],
        ),
    ]:
        np.testing.assert_allclose(get(got), printed, atol=1e-5)
    assert random.categorical(mx.zeros((2, 3)), num_samples=4, key=key).tolist() == [
        [0, 2, 2, 0],
        [2, 2, 1, 2],
    ]
    assert random.categorical(mx.zeros((3, 2)), 0, (2, 2), key=key).shape == (2, 2)
    assert random.categorical(mx.zeros(9), num_samples=4, key=key).tolist() == [8, 2, 5, 2]
    logits = mx.linspace(0, 2, 16)[None]
    assert [random.categorical(logits, key=random.key(i)).item() for i in range(8)] == [
        10,
        4,
        10,
        15,
        5,
        13,
        11,
        14,
    ]
    random.seed(0)
    assert random.uniform().item() == 0.10536903887987137


def test_a_threads_own_key():
    def draws():
        return [random.uniform(shape=(3,)).tolist() for _ in range(3)]

    random.seed(7)
    (saved,) = random.state
    first = draws()
    other = threading.Thread(target=random.seed, args=(7,))
    other.start()
    other.join()
    assert draws() != first
    random.state[0] = saved
    assert draws() == first


def test_a_draw_is_made_inside_the_kernel_that_uses_it():
    x = put(np.ones((300, 300)))
    random.seed(1)
    assert kinds(x * random.bernoulli(0.9, x.shape) + random.normal(x.shape)) == ["map"]


@pytest.mark.parametrize("dtype", FLOATS)
def test_moments(dtype):
    key, shape, dtype = random.key(2), (200000,), getattr(mx, dtype)
    for draw, mean, variance in [
        (random.uniform(0, 1, shape, dtype, key), 0.5, 1 / 12),
        (random.normal(shape, dtype, 1, 0.5, key), 1, 0.25),
        (random.laplace(shape, dtype, 1, 0.5, key), 1, 0.5),
    ]:
        values = wide(get(draw))
        assert draw.dtype == dtype
        assert abs(values.mean() - mean) < 0.01 and abs(values.var() - variance) < 0.01
    assert random.uniform(0, 1, shape, dtype, key).max() < 1


@pytest.mark.parametrize(("low", "high"), [(10**9, 10**9 + 10), (0, 2**31), (-(2**62), 2**62)])
def test_wide_integers_reach_every_value(low, high):
    drawn = get(random.randint(low, high, (20000,), mx.int64, random.key(3)))
    assert low <= drawn.min() and drawn.max() < high
    assert np.bincount(drawn % 10).min() > 1800
    assert abs((drawn >= (low + high) // 2).mean() - 0.5) < 0.02


@pytest.mark.parametrize("batch", [1, 2])
def test_categorical_frequencies(batch):
    shares = np.array([0, 0.1, 0.6, 0, 0.3, 0])
    logits = mx.log(put([shares] * batch))
    drawn = get(random.categorical(logits, num_samples=50000, key=random.key(4)))
    found = np.bincount(drawn.ravel(), minlength=6) / drawn.size
    assert np.abs(found - shares).max() < 0.01 and not found[shares == 0].any()


def test_a_singular_covariance():
    line = np.array([0.3, -0.7, 0.1, 0])
    drawn = get(
        random.multivariate_normal(
            mx.zeros(4), put(np.outer(line, line)), (100000,), key=random.key(5)
        )
    )
    np.testing.assert_allclose(np.cov(drawn.T), np.outer(line, line), atol=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: random.uniform(key=mx.zeros(2)), "expected a key of 2 uint32 words"),
        (lambda: random.uniform(dtype=mx.int32), "got int32"),
        (lambda: random.normal((3,), loc=mx.ones(2)), r"loc must broadcast to shape \(3,\)"),
        (lambda: random.randint(0, 2, dtype=mx.float32), "got float32"),
        (lambda: random.categorical(mx.ones((2, 3)), shape=(3,)), "must broadcast"),
        (lambda: random.categorical(mx.ones(3), shape=(3,), num_samples=2), "got both"),
        (lambda: random.multivariate_normal(mx.ones(2), mx.ones((3, 3))), "expected a mean"),
        (lambda: random.normal((-1,)), "negative"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_permutation_counts_in_integers():
    with pytest.raises(TypeError, match="expected an integer or an array"):
        random.permutation(2.5)


def test_a_covariance_that_is_not_quite_definite():
    cov = put(np.array([[1, 1.001], [1.001, 1]]))
    drawn = get(random.multivariate_normal(mx.zeros(2), cov, (1000,), key=random.key(6)))
    np.testing.assert_allclose(drawn[:, 0], drawn[:, 1], atol=1e-6)
    assert 0.9 < drawn.std() < 1.1


def test_the_derivatives_of_a_draw_where_eigenvalues_repeat():
    def draw(cov):
        return random.multivariate_normal(mx.zeros(3), cov, key=random.key(7))

    standard, change = get(draw(mx.eye(3))), np.arange(9.0).reshape(3, 3)
    tangent = mx.jvp(draw, [4 * mx.eye(3)], [put(change)])[1][0]
    np.testing.assert_allclose(get(tangent), standard @ (change + change.T) / 8, atol=1e-5)
    gradient = mx.grad(lambda cov: draw(cov).sum())(4 * mx.eye(3))
    np.testing.assert_allclose(get(gradient), np.add.outer(standard, standard) / 8, atol=1e-6)


@pytest.mark.parametrize(("low", "high"), [(2.01, np.inf), (3, 5), (-7, -6), (40, 41)])
def test_truncated_normal_in_the_tails(low, high):
    shape, key = (10_000,), mx.random.key(0)
    # The same key gives the same shares of the probability, counted from the nearer bound.
    shares = get(mx.random.uniform(shape=shape, key=key)).astype(np.float64)
    expected = np.sign(low) * scipy.stats.truncnorm.ppf(shares, *sorted([abs(low), abs(high)]))
    for bounds in [(low, high), (put([low]), put([high]))]:
        drawn = mx.random.truncated_normal(*bounds, shape, key=key)
        np.testing.assert_allclose(get(drawn), expected, rtol=1e-4)
    drawn = mx.random.truncated_normal(low, high, shape, mx.bfloat16, key)
    np.testing.assert_allclose(get(drawn), expected, rtol=1e-2)
    with pytest.raises(ValueError, match="lower must not be above upper"):
        mx.random.truncated_normal(high, low)
