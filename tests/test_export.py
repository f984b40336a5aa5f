"""Exported functions give what the function gives, and no file makes them touch memory wrongly."""

import copy
import gc
import io
import json
import pathlib
import weakref

import numpy as np
import pytest
import wootz.core as mx
import wootz.nn as nn
from support import DTYPES, assert_close, assert_equal, get, put, sample

rng = np.random.default_rng(0)


def normal(*shape, dtype="float32"):
    return put(sample(rng, shape, dtype), dtype)


def gradient(fun):
    def of_all(*args):
        total = lambda *args: fun(*args).square().sum()  # noqa: E731
        return mx.grad(total, list(range(len(args))))(*args)

    return of_all


def attention(q, k, v, mask, sinks):
    return mx.fast.scaled_dot_product_attention(q, k, v, scale=0.3, mask=mask, sinks=sinks)


def quantized(x, w, mode, **options):
    parts = mx.quantize(w, mode=mode)
    return [
        mx.dequantize(*parts, mode=mode),
        mx.quantized_matmul(x, *parts, mode=mode),
        mx.quantized_matmul(x, *parts, transpose=False, mode=mode),
        mx.gather_qmm(x, *parts, rhs_indices=mx.array([1, 0, 1])[:, None], mode=mode, **options),
    ]


def factors(x):
    square = x @ x.T + mx.eye(4)
    (q, r), (values, vectors) = mx.linalg.qr(x), mx.linalg.eigh(square)
    return [
        q @ r,
        vectors * values @ vectors.T,
        mx.linalg.svd(x)[1],
        mx.sort(mx.linalg.eigvals(square).real),
        mx.linalg.cholesky(square),
        mx.linalg.solve(square, x),
    ]


PICKS = mx.array([2, 0, 2])
X, Y = normal(4, 6), normal(4, 6)
HEADS = [normal(1, 2, 3, 8), normal(1, 1, 5, 8), normal(1, 1, 5, 8), normal(3, 5), normal(2)]
HALF = normal(2, 64, dtype="bfloat16"), normal(2, 64, 64, dtype="bfloat16")
# Between them they have every op of the format.
CASES = {
    "elementwise": (lambda x, y: mx.where(x > y, mx.exp(x), y * 2).astype(mx.float16), X, Y),
    "complex": (lambda x, y: mx.exp(x + 1j * y).imag, X, Y),
    "random": (lambda key: mx.random.normal((5,), key=key), mx.random.key(3)),
    "reduce": (lambda x: [x.sum(0), x.prod(), x.min(1, True), x.max(), x.argmin(), x.argmax(0)], X),
    "views": (lambda x: [mx.contiguous(x.T[::-2]), mx.concatenate([x, x[1:]]) + mx.arange(6)], X),
    "markers": (lambda x, y: [mx.stop_gradient(x), *mx.depends([x], [y * 2, mx.zeros(0)])], X, Y),
    "update": (lambda x, y: [x.at[1:3, ::-2].add(y[:2, :3]), mx.pad(x, 1)], X, Y),
    "gather": (lambda x, i: [x[:, i], x[i, i]], X, PICKS),
    "scatter": (
        lambda x, i: [x.at[i].add(1), x.at[:, i].maximum(0), x.at[i].multiply(2)],
        X,
        PICKS,
    ),
    "matmul": (lambda x, w: [x @ w, mx.addmm(x, x, w[0])], *HALF),
    "masked": (lambda x, m: mx.block_masked_mm(x, x, 32, m > 0, m, m.T), normal(64, 64), X[:2, :2]),
    "gather_mm": (lambda x, i: mx.gather_mm(x, x, i, i[::-1]), normal(3, 4, 4), PICKS),
    "segmented": (lambda x, s: mx.segmented_mm(x, x.T, s), X, mx.array([[0, 2], [2, 6]])),
    "affine": (lambda x, w: quantized(x, w, "affine"), *HALF),
    "nvfp4": (lambda x, w: quantized(x, w, "nvfp4", global_scale=mx.array(9.0)), *HALF),
    "scan": (
        lambda x: [mx.cumsum(x > 0, 1), mx.cumprod(x, 0), mx.logcumsumexp(x, reverse=True)],
        X,
    ),
    "sort": (lambda x: [mx.sort(x), mx.argsort(x, 0), mx.partition(x, 2)[:, 2]], X),
    "search": (lambda x: mx.searchsorted(mx.arange(-2.0, 2), x, "right"), X),
    "fourier": (lambda x: [mx.fft.fft2(x), mx.fft.irfft(mx.fft.rfft(x, 5), 5)], X),
    "hadamard": (lambda x: mx.hadamard_transform(x), normal(2, 48, dtype="float16")),
    "convolution": (
        gradient(lambda x, w: mx.conv2d(x, w, (2, 1), 1, (1, 2), 2)),
        normal(1, 6, 7, 4),
        normal(6, 3, 2, 2),
    ),
    "attention": (attention, *HEADS),
    "attention_backward": (
        gradient(lambda q, k, v: attention(q, k, v, "causal", None)),
        *HEADS[:3],
    ),
    "factor": (factors, X),
    "reinterpret": (lambda x: [x.view(mx.uint8), x.view(mx.int64), x.view(mx.int32)], X),
    "gradients": (gradient(lambda x, y: mx.softmax(x[::2] @ y.T)[:, PICKS].cumsum(1)), X, Y),
}


def exported(fun, *args, **kwargs):
    file = io.BytesIO()
    mx.export_function(file, fun, *args, **kwargs)
    return file.getvalue()


def through_a_file(fun, *args, **kwargs):
    return mx.import_function(io.BytesIO(exported(fun, *args, **kwargs)))


def assert_same_results(got, expected, roundings=4):
    expected = [expected] if isinstance(expected, mx.array) else expected
    assert isinstance(got, tuple)
    assert [x.dtype for x in got] == [x.dtype for x in expected]
    for ours, theirs in zip(got, expected, strict=True):
        if mx.issubdtype(ours.dtype, mx.inexact):
            assert_close(ours, get(theirs), roundings if ours.itemsize > 2 else 2)
        else:
            assert_equal(ours, get(theirs))


def parts_of(stored):
    arrays = dict(np.load(io.BytesIO(stored)))
    return json.loads(arrays.pop("program").tobytes()), arrays


def import_parts(program, arrays):
    file = io.BytesIO()
    np.savez(file, program=np.frombuffer(json.dumps(program).encode(), np.uint8), **arrays)
    return mx.import_function(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("name", CASES)
def test_every_op(name):
    fun, *args = CASES[name]
    imported = through_a_file(fun, *map(mx.zeros_like, args))
    assert_same_results(imported(*args), fun(*args))


@pytest.mark.cpu
@pytest.mark.parametrize("name", CASES)
def test_every_op_batched_and_captured(name):
    fun, *args = CASES[name]
    batch = [mx.stack([x, x[::-1]]) for x in args]
    assert_same_results(through_a_file(mx.vmap(fun), *batch)(*batch), mx.vmap(fun)(*batch))
    assert_same_results(through_a_file(lambda: fun(*args))(), fun(*args))


@pytest.mark.parametrize("dtype", DTYPES)
def test_constants_and_data_of_every_dtype(dtype):
    x = normal(3, dtype=dtype)
    fun = lambda y: [mx.concatenate([y, x, mx.full(2, x[0].item(), x.dtype)]), x[:0]]  # noqa: E731
    assert_same_results(through_a_file(fun, x)(x), fun(x))


def test_results_that_are_inputs_empty_or_from_finished_work():
    positions = mx.nonzero(X > 0)[0]
    lazy = attention(*HEADS)

    def fun(x, empty):
        return [x, x, empty, mx.concatenate([empty, x]), positions + 1, lazy]

    args = X, mx.zeros((0, 6))
    assert_same_results(through_a_file(fun, *args)(*args), fun(*args))


def test_a_model_is_stored_once_and_read_lazily(tmp_path):
    model = nn.Sequential(nn.Linear(200, 300), nn.GELU(), nn.LayerNorm(300), nn.Linear(300, 2))
    repeated = mx.broadcast_to(normal(2), (1000, 500, 2))
    mx.eval(model.parameters(), repeated)
    fun = lambda x: model(x) + repeated[7, 0]  # noqa: E731
    inputs = [normal(1, 200), normal(9, 3, 200)]
    with mx.exporter(tmp_path / "model", fun, metadata='{"größe": 2}') as exporter:
        for x in inputs:
            exporter(x)
    weights = model.layers[0].weight.nbytes
    assert weights < (tmp_path / "model").stat().st_size < 1.2 * weights
    before = mx.get_active_memory()
    imported, metadata = mx.import_function(tmp_path / "model", return_metadata=True)
    assert mx.get_active_memory() - before < weights
    assert metadata == '{"größe": 2}'
    for x in inputs * 3:
        assert_same_results(imported(x), fun(x))
    assert len(exported(lambda: repeated)) < 2000


def test_ways_to_pass_arguments():
    def fun(x, b, a):
        return x - 2 * a + 3 * b

    expected = fun(X, a=Y, b=X)
    for imported in (
        through_a_file(fun, X, b=X, a=Y),
        through_a_file(fun, (X,), {"a": Y, "b": X}),
    ):
        assert_same_results(imported(X, a=Y, b=X), expected)
        assert_same_results(imported([X], {"b": X, "a": Y}), expected)
    assert_same_results(through_a_file(fun, {"x": X, "a": Y, "b": X})(x=X, a=Y, b=X), expected)
    assert_same_results(through_a_file(fun, (X, X, Y))((X, X, Y)), expected)

    imported = through_a_file(fun, X, b=X, a=Y)
    for args, kwargs in [((X, X, Y), {}), ((X.T,), {"a": Y, "b": X}), ((X > 0,), {"a": Y, "b": X})]:
        with pytest.raises(ValueError, match=r"expected the arguments \(float32 \(4, 6\), a="):
            imported(*args, **kwargs)
    with pytest.raises(ValueError, match="arguments must be arrays, got int"):
        imported(1)
    with pytest.raises(ValueError, match="results must be arrays, got dict"):
        exported(lambda x: {"x": x}, X)
    with pytest.raises(ValueError, match="cannot be evaluated"):
        exported(lambda x: x * x.sum().item(), X)


def test_shapeless():
    bias = normal(6)
    imported = through_a_file(lambda x, y: mx.abs(x) * 2 + y, X[:1, :1], Y, shapeless=True)
    for x, y in [(X, Y), (X[:3, :1], Y[:1]), (X[:0], Y[:0])]:
        assert_equal(imported(x, y)[0], np.abs(get(x)) * 2 + get(y))
    with pytest.raises(ValueError, match="with any lengths"):
        imported(X[0], Y[0])
    assert_equal(through_a_file(lambda x: x + bias, X, shapeless=True)(Y[:3])[0], get(Y[:3] + bias))

    # Over one element, each of these looks elementwise.
    for fun in (lambda x: x.sum(keepdims=True), mx.sort, mx.zeros_like):
        assert_same_results(through_a_file(fun, bias[:1], shapeless=True)(bias), fun(bias))
    with pytest.raises(ValueError, match="a trace of its own"):
        through_a_file(lambda x: x.reshape(1), bias[:1], shapeless=True)(bias)


def test_a_shapeless_model_takes_other_batches_and_lengths():
    weight, positions = normal(8, 8), normal(64, 8)

    def model(x, scale):
        batch, length, _ = x.shape
        x = mx.fast.rms_norm(x + positions[:length], None, 1e-5) @ weight
        heads = x.reshape(batch, length, 2, 4).swapaxes(1, 2)
        scores = mx.softmax(mx.tril(heads @ heads.mT), -1) * scale[:, None, None, None]
        return (scores @ heads).mean(2) * mx.array([1, 2, 3, 4]), x[:, -1]

    imported = through_a_file(model, normal(1, 8, 8), normal(1), shapeless=True)
    for batch, length in [(1, 8), (1, 1), (3, 2), (40, 64)]:
        arguments = normal(batch, length, 8), normal(batch)
        for got, expected in zip(imported(*arguments), model(*arguments), strict=True):
            assert_close(got, get(expected), 16)
    with pytest.raises(ValueError, match=r"\(float32 \(n, m, 8\), float32 \(n\)\)"):
        imported(normal(2, 3, 8), normal(3))
    with pytest.raises(ValueError, match="outside"):
        imported(normal(1, 65, 8), normal(1))


@pytest.mark.parametrize(
    "fun",
    [lambda x: x[:, ::2], lambda x: x[:, :100].sum(1), lambda x: x.cumsum(1) * x.shape[1] ** -0.5],
)
def test_a_length_that_no_polynomial_follows_stays_fixed(fun):
    imported, x = through_a_file(fun, normal(2, 6), shapeless=True), normal(5, 6)
    assert_same_results(imported(x), fun(x))
    with pytest.raises(ValueError, match=r"float32 \(n, 6\)"):
        imported(normal(2, 200))


@pytest.mark.parametrize(
    ("fun", "shape", "other"),
    [
        (lambda x: x / len(x), (2,), (4,)),
        (lambda x: x * x.shape[-1] ** -0.5, (3, 4), (3, 16)),
        (lambda x: x[:4] * 2, (3,), (6,)),
        (lambda x: x[0, :4] * 2, (2, 8), (2, 3)),
        (lambda x: x[:, -3:], (2, 2), (2, 9)),
    ],
)
def test_a_shapeless_function_is_right_or_refuses(fun, shape, other):
    x, y = normal(*shape), normal(*other)
    imported = through_a_file(fun, x, shapeless=True)
    assert_same_results(imported(x), fun(x))
    try:
        got = imported(y)
    except ValueError as refusal:
        assert "a trace of its own" in str(refusal)
    else:
        assert_same_results(got, fun(y))


def test_transforms_of_an_imported_function():
    imported = through_a_file(lambda x: (x * mx.stop_gradient(x)).sum(), X)
    assert_equal(mx.grad(lambda x: imported(x)[0])(Y), get(Y))
    assert_close(mx.vmap(imported)(mx.stack([X, Y]))[0], (get(mx.stack([X, Y])) ** 2).sum((1, 2)))
    assert_same_results(through_a_file(imported, X)(Y), imported(Y))

    custom = mx.custom_function(lambda x: x.sum())
    custom.vjp(lambda x, cotangent, output: mx.zeros_like(x))
    imported = through_a_file(custom, X)
    assert_close(imported(Y)[0], get(Y).sum(), scale=10)
    with pytest.raises(ValueError, match="export its gradient instead"):
        mx.grad(lambda x: imported(x)[0])(X)


@pytest.mark.gpu
def test_the_caller_picks_the_device():
    with mx.stream(mx.cpu):
        imported = through_a_file(lambda x: x @ Y.T, X)
        on_cpu = imported(X)[0]
    on_gpu = imported(X)[0]
    assert [kernel.device for kernel in mx.planned_kernels(on_gpu)] == [mx.gpu]
    assert_close(on_gpu, get(on_cpu), 16)


def test_the_life_of_an_exporter(tmp_path):
    path = tmp_path / "f"
    with pytest.raises(KeyError), mx.exporter(path, mx.exp) as exporter:
        exporter(X)
        raise KeyError
    assert not path.exists()

    exporter = mx.exporter(path, lambda *args: sum(args))
    exporter(X)
    exporter(X, Y)
    with pytest.raises(RuntimeError, match="already has a trace"):
        exporter(Y)
    exporter.close()
    exporter.close()
    with pytest.raises(RuntimeError, match="closed"):
        exporter(X, Y, Y)
    assert_same_results(mx.import_function(path)(Y, X), X + Y)

    def fun(x):
        return -x

    fun.exporter = mx.exporter(path, fun)
    fun.exporter(X)
    alive = weakref.ref(fun)
    del fun
    gc.collect()
    assert alive() is None
    assert_same_results(mx.import_function(path)(Y), -Y)


def test_callback():
    records = []
    mx.export_function(records.append, lambda x, y: (x * X).sum(0) + y, Y, y=Y[0])
    inputs, keywords, outputs, constants, *steps = records
    assert inputs["inputs"] == [("v0", (4, 6), mx.float32), ("v1", (6,), mx.float32)]
    assert keywords == {"type": "keyword_inputs", "keywords": [("y", "v1")]}
    assert_equal(dict(constants["constants"])[steps[0]["inputs"][1][0]], get(X))
    assert [step["arguments"]["function"] for step in steps] == ["multiply", "sum", "add"]
    assert outputs["outputs"] == steps[-1]["outputs"]
    with pytest.raises(ValueError, match="metadata needs a file"):
        mx.export_function(records.append, mx.exp, X, metadata="")


def test_files_of_version_1_still_run():
    """The stored file has inputs and results beside the function. It is never written again."""
    path = pathlib.Path(__file__).parent / "data" / "function-v1.npz"
    imported, stored = mx.import_function(path), mx.load(path)
    named = lambda kind: [x for name, x in sorted(stored.items()) if name.startswith(kind)]  # noqa: E731
    assert_same_results(imported(*named("input")), named("result"), 64)


def places_in(node):
    """Each container and key under which a program has a number, a string or a bool."""
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        if isinstance(value, (dict, list)):
            yield from places_in(value)
        yield node, key


def lies_about(value):
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return [value - 1, value + 1, 0, -value, value * 2, 2**40, -(2**63)]
    if isinstance(value, list):
        return [value[:-1], value + value[-1:], value[::-1]]
    return ["uint8", "complex64", "float64", "sort", "max", "nan", None]


def tell_lies(name, count, choose):
    """Changes one field at a time. Returns how many of the files were refused."""
    fun, *args = CASES[name]
    honest, arrays = parts_of(exported(fun, *args))
    refused = 0
    for _ in range(count):
        program = copy.deepcopy(honest)
        places = list(places_in(program["traces"][0]))
        node, key = places[choose(len(places))]
        lies = lies_about(node[key])
        node[key] = lies[choose(len(lies))]
        try:
            mx.eval(import_parts(program, arrays)(*args))
        except (ValueError, IndexError, MemoryError):
            refused += 1
    return refused


@pytest.mark.cpu
@pytest.mark.parametrize("name", [name for name in CASES if name not in ("affine", "nvfp4")])
def test_lying_files_are_refused_or_harmless(name):
    assert tell_lies(name, 40, np.random.default_rng(1).integers) >= 15


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda program, step: program.update(version=2), "version 2 .* reads up to 1"),
        (lambda program, step: program.pop("traces"), "damaged"),
        (lambda program, step: step.update(op="teleport"), 'op "teleport" is not known'),
        (lambda program, step: step.update(inputs=[1]), "no value 1 yet"),
        (lambda program, step: step["attributes"].update(offset=7), "step 0.*reach outside"),
        (lambda program, step: step["attributes"].update(wrap=True), '"wrap" is not known'),
        (lambda program, step: step["attributes"].pop("strides"), "strides is missing"),
        (lambda program, step: step.update(results=[["int8", [3, 6]]]), "not the results"),
    ],
)
def test_errors_say_what_is_wrong(change, cause):
    program, arrays = parts_of(exported(lambda x: x[1:], X))
    change(program, program["traces"][0]["steps"][0])
    with pytest.raises(mx.FileError, match="cannot load .*" + cause):
        import_parts(program, arrays)


def test_damaged_files(tmp_path):
    stored = exported(lambda x: x * Y, X)
    mx.savez(tmp_path / "arrays", X)
    for damaged in [
        stored[:-9],
        stored.replace(b"multiply", b"subtract"),
        stored.replace(get(Y).tobytes(), get(X).tobytes()),
        (tmp_path / "arrays.npz").read_bytes(),
    ]:
        with pytest.raises(mx.FileError):
            mx.import_function(io.BytesIO(damaged))


def test_dot(tmp_path):
    z = mx.exp(X).sum(0) * 2
    text = io.StringIO()
    mx.export_to_dot(text, z, **{'a "b"': X})
    assert text.getvalue().splitlines() == [
        "digraph {",
        r'  n0 [label="a \"b\" = data\nfloat32 (4, 6)", shape=ellipse];',
        r'  n1 [label="exp\nfloat32 (4, 6)", shape=box];',
        "  n0 -> n1;",
        r'  n2 [label="sum\nfloat32 (6,)", shape=box];',
        "  n1 -> n2;",
        r'  n3 [label="constant\nfloat32 ()", shape=ellipse];',
        r'  n4 [label="multiply\nfloat32 (6,)", shape=box];',
        "  n2 -> n4;",
        "  n3 -> n4;",
        "  n4 [peripheries=2];",
        "}",
    ]
    mx.export_to_dot(tmp_path / "graph.dot", attention(*HEADS))
    assert '"attention\\n' in (tmp_path / "graph.dot").read_text()
