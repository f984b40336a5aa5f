"""What programs that were written for MLX rely on, beyond the ops."""

import copy
import functools
import pickle
from pathlib import Path

import numpy as np
import pytest
import wootz.core as mx
import wootz.nn
import wootz.optimizers
import wootz.utils
from support import DTYPES, assert_equal, put, run_python, sample

PROGRAM = """
import importlib.metadata, subprocess, sys
import mlx.core.fast, mlx.nn.layers.base, mlx.data
from mlx.core import linalg
import wootz.nn
assert mlx.nn.Module is wootz.nn.Module and mlx.nn.layers.base.__name__.startswith("wootz")
child = "import mlx.core as mx; print(mx.__name__)"
print(sys.argv[1:], importlib.metadata.version("mlx"), mlx.data.found, flush=True)
subprocess.run([sys.executable, "-c", child], check=True)
"""


def test_every_name_of_mlx_exists():
    def exists(name):
        return (
            functools.reduce(lambda at, part: getattr(at, part, exists), name.split("."), wootz)
            is not exists
        )

    lines = Path(__file__).with_name("mlx_names.txt").read_text().splitlines()
    names = [f"{line.split(':')[0]}.{name}" for line in lines for name in line.split()[1:]]
    assert len(names) > 700
    assert [name for name in names if not exists(name)] == []


@pytest.fixture
def installed_mlx(tmp_path):
    """A folder with something like MLX, and with another distribution's package under its name."""
    (tmp_path / "mlx").mkdir()
    (tmp_path / "mlx" / "core.py").write_text("")
    (tmp_path / "mlx" / "data.py").write_text("found = True")
    return tmp_path


@pytest.mark.cpu
def test_the_launcher(installed_mlx):
    script = installed_mlx / "program.py"
    script.write_text(PROGRAM)
    assert (
        run_python("-m", "wootz", "run", script, "--help") == "['--help'] 0.32.2 True\nwootz.core\n"
    )


@pytest.mark.cpu
def test_mlx_is_shadowed_only_on_request(installed_mlx):
    start = f"import sys, wootz; sys.path.insert(0, {str(installed_mlx)!r})\n"
    show = "import mlx.core as mx; print(mx.__name__)\n"
    alias = "try: wootz.alias_mlx()\nexcept RuntimeError as error: print(error)\n"
    assert run_python("-c", start + alias + show + alias) == "wootz.core\n"
    assert run_python("-c", start + show + alias).startswith("mlx.core\nalias_mlx: MLX itself")


@pytest.mark.parametrize("dtype", DTYPES)
def test_pickling(dtype):
    values = sample(np.random.default_rng(0), (3, 4), dtype)
    for x, expected in [(put(values, dtype).T, values.T), (put(values, dtype)[0, 0], values[0, 0])]:
        loaded = pickle.loads(pickle.dumps(x))
        assert loaded.dtype == copy.deepcopy(pickle.loads(pickle.dumps(x.dtype)))
        assert_equal(loaded, expected)


def test_printing():
    x = mx.array([0.123456789, 2 - 1j])
    with mx.printoptions(precision=2):
        assert repr(x) == "array([0.12+0.00j, 2.00-1.00j], dtype=complex64)"
        assert mx.get_printoptions().precision == 2
    assert repr(x.real) == "array([0.123457, 2], dtype=float32)"


def test_protocols():
    x = mx.array([1, 2], mx.uint8)
    assert x.__array_namespace__() is mx
    assert ("abc"[x[1]], bytes(x), mx.arange(5)[x[0] : x[1]].tolist()) == ("c", b"\1\2", [1])
    with pytest.raises(TypeError, match="only a 0-d array of integers"):
        range(x)
    assert mx.isdtype(mx.int8, ("bool", "integral")) and not mx.isdtype(mx.bool_, "numeric")
    assert mx.can_cast(x, mx.float16) and not mx.can_cast(mx.float32, mx.int32)


def test_arrays_are_hashed_by_identity_and_searched_by_value():
    x, same = mx.eye(2), mx.eye(2)
    assert {x: "x", same: "same"}[x] == "x"
    assert 1 in x and 2 not in x


def test_a_shape_may_be_an_array():
    x = mx.arange(6)
    assert mx.reshape(x, mx.array([3, 2])).shape == (3, 2)
    assert [part.size for part in mx.split(x, mx.array([1]))] == [1, 5]
    assert [part.size for part in mx.split(x, mx.array(2))] == [3, 3]
    with pytest.raises(TypeError):
        mx.zeros(mx.array([2.0]))


def test_a_number_is_no_dtype():
    for call in [lambda: mx.zeros(2, 3), lambda: mx.ones(2).astype(1), lambda: mx.finfo(10)]:
        with pytest.raises(TypeError):
            call()


def test_every_op_takes_lists_and_numpy_arrays():
    values = np.array([[2, 1], [0, 4]], np.float32)
    assert_equal(mx.transpose(values), values.T)
    assert_equal(mx.take_along_axis(values, [[1], [0]], 1), np.array([[1], [0]], np.float32))
    with pytest.raises(TypeError):
        mx.transpose("values")
    with pytest.raises(ValueError, match="a tree of arrays, got ndarray"):
        mx.grad(mx.sum)(values)


def test_outside_data_keeps_its_digits_beside_float64():
    one = mx.ones(1, mx.float64)
    assert mx.concatenate([one, np.array([0.1])]).tolist() == [1, 0.1]
    assert mx.array([one[0], 0.1]).tolist() == [1, 0.1]
    assert mx.matmul(one, np.array([0.1])).item() == 0.1
    assert mx.searchsorted(mx.arange(2**30, 2**30 + 3), 2**30 + 1.5).item() == 2


def test_limits_of_a_dtype_or_an_array():
    assert repr(mx.iinfo(mx.int8)) == "iinfo(min=-128, max=127, dtype=int8)"
    assert (mx.iinfo(mx.arange(2)).bits, mx.finfo(mx.ones(2, mx.float16)).eps) == (32, 2**-10)


def test_other_platforms():
    stream = mx.new_thread_local_stream(mx.default_device())
    with mx.stream(stream):
        total = mx.distributed.all_sum(mx.ones(2), group=mx.distributed.init(), stream=mx.cpu)
    mx.synchronize(stream)
    assert total.tolist() == [1, 1]
    assert not mx.metal.is_available()


def test_the_array_api_standards_own_names():
    values = np.array([[2, -0.0, 2, 1], [5, 5, -3, 0]], np.float32)
    x = mx.asarray(values, device=mx.__array_namespace_info__().default_device())
    assert_equal(mx.argsort(x, descending=True, stable=True), np.argsort(-values, stable=True))
    assert_equal(mx.sort(x.mT, axis=0, descending=True), -np.sort(-values).T)
    assert_equal(mx.copysign(3, x), np.copysign(3, values))
    assert_equal(mx.astype(x, mx.bool, copy=False, device=x.device), values != 0)
    assert_equal(mx.unique_counts(x).counts, np.unique_counts(values).counts)
    assert_equal(mx.clip(x, max=1), np.minimum(values, 1))
    assert mx.var(x[0, 2:], correction=1).item() == 0.5
    assert mx.sum(x, dtype=mx.int16).dtype == mx.int16
    assert mx.linspace(0, 1, 4, endpoint=False).tolist() == [0, 0.25, 0.5, 0.75]
    with pytest.raises(TypeError):
        mx.zeros(3, devise=None)


def test_sharded_layers_in_a_group_of_one():
    x, linear = mx.ones((2, 64)), wootz.nn.Linear(64, 8)
    for layer in [linear, linear.to_quantized()]:
        sharded = wootz.nn.layers.distributed.shard_linear(layer, "sharded-to-all")
        assert_equal(sharded(x), np.array(layer(x)))
    whole = wootz.nn.fully_shard(linear, compute_dtype=mx.float16)
    assert (whole(x.astype(mx.float16)).dtype, linear.weight.dtype) == (mx.float16, mx.float32)


def test_a_correction_stands_for_ddof():
    x = mx.array([1.0, 2.0, 6.0])
    assert x.var(correction=1) == mx.var(x, ddof=2, correction=1.0) == 7
    assert x.std(correction=None) == x.std()
    with pytest.raises(ValueError, match="var: expected a whole correction"):
        mx.var(x, correction=0.5)


def test_an_argument_of_the_wrong_type_is_named():
    with pytest.raises(TypeError, match="arange: expected a number as the step"):
        mx.arange(0, 5, mx.float32)
    with pytest.raises(TypeError, match="sum: expected one of our dtypes"):
        mx.sum(mx.ones(2), dtype=np.float32)
