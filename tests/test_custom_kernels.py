"""Calls of users' kernels: their arguments, CUDA C++ and PTX, and the transforms."""

from pathlib import Path

import numpy as np
import pytest
import wootz.core as mx
from custom_kernels import build, check, launch
from support import DTYPES, on_gpu, put, rounded, run_python, sample, wide

X = wide(sample(np.random.default_rng(0), (6, 10), "float32"))
CUDA = mx.fast.cuda_kernel

PTX = b"""
.version 8.0
.target sm_80
.address_size 64
.visible .entry scale(.param .u64 x, .param .u64 y, .param .u32 n, .param .f32 a, .param .f64 b) {
  .reg .b32 i, count, block, size; .reg .b64 from, to; .reg .f32 v, w; .reg .f64 d; .reg .pred p;
  mov.u32 i, %tid.x; mov.u32 block, %ctaid.x; mov.u32 size, %ntid.x;
  mad.lo.u32 i, block, size, i;
  ld.param.u32 count, [n];
  setp.ge.u32 p, i, count;
  @p ret;
  ld.param.u64 from, [x]; mad.wide.u32 from, i, 4, from; ld.f32 v, [from];
  ld.param.f32 w, [a]; mul.rn.f32 v, v, w;
  ld.param.f64 d, [b]; cvt.rn.f32.f64 w, d; add.rn.f32 v, v, w;
  ld.param.u64 to, [y]; mad.wide.u32 to, i, 4, to; st.f32 [to], v;
  ret;
}"""


def metal_scale(x, factor=2.0):
    source = "uint i = thread_position_in_grid.x; y[i] = x[i] * factor + 1;"
    return launch(source, {"x": x, "factor": factor}, {"y": (x.shape, "float32")}, x.size)[0]


def cuda_scale(x, factor=2.0):
    source = "int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < *n) y[i] = x[i] * *factor + 1;"
    inputs = {"x": x, "factor": factor, "n": x.size}
    return launch(source, inputs, {"y": (x.shape, "float32")}, x.size, 32, CUDA)[0]


def ptx_scale(x, factor=2.0, **changes):
    arguments = {
        "name": "scale",
        "compiled_source": PTX,
        "inputs": [x],
        "output_shapes": [x.shape],
        "output_dtypes": [mx.float32],
        "scalars": [x.size, factor, 1.0],
        "grid": (x.size, 1, 1),
        "threadgroup": (32, 1, 1),
        "ensure_row_contiguous": True,
    }
    return mx.fast.precompiled_cuda_kernel(**arguments | changes)[0]


each_language = pytest.mark.parametrize("scale", [metal_scale, cuda_scale, ptx_scale])


def check_scaled(result, expected):
    # The addition gives PTX, which needs no compiling, something to compile.
    check([result + 0.5], [expected + 0.5], 4, ["sm_80", "sm_90a"])


@each_language
def test_inputs_are_made_row_major(scale):
    for view in [lambda x: x, lambda x: x.T, lambda x: x[1:], lambda x: (x * 3)[::-1, ::2]]:
        check_scaled(scale(view(put(X))), view(X) * 2 + 1)
    check_scaled(scale(mx.broadcast_to(put(X)[0], X.shape)), X[[0] * 6] * 2 + 1)


@pytest.mark.parametrize(("make", "data"), [(mx.fast.metal_kernel, ""), (CUDA, ".data()")])
def test_shapes_and_strides(make, data):
    source = f"""
    unsigned i = {"threadIdx" if data else "thread_position_in_grid"}.x;
    unsigned at = elem_to_loc(i, x_shape{data}, x_strides{data}, x_ndim);
    y[i] = x[at];
    if (i < 2) strides[i] = x_strides[i];"""
    x = put(X)
    cases = [(x.T, X.T, [1, 10]), (x[1:, ::3], X[1:, ::3], [10, 3]), (x[::-1], X[::-1], [10, 1])]
    cases += [(mx.broadcast_to(x[0], (3, 10)), X[[0] * 3], [0, 1])]
    for view, *expected in cases:
        outputs = {"y": (view.shape, "float32"), "strides": (2, "int64")}
        options = {"make": make, "ensure_row_contiguous": False}
        check(launch(source, {"x": view}, outputs, view.size, **options), expected)


def test_a_slice_can_be_read_as_vectors():
    source = "uint i = thread_position_in_grid.x; ((device float4*)y)[i] = ((device float4*)x)[i];"
    check(launch(source, {"x": put(X).flatten()[1:9]}, {"y": (8, "float32")}, 2), [X.flat[1:9]])


def test_empty_arrays_and_grids():
    source = "y[0] = x_shape[0] * 10 + x_shape[1] + x_ndim * 100;"
    outputs = {"none": ((0, 2), "int8"), "y": (2, "int32")}
    for shape, grid, first in [((0, 3), 1, 203), ((4, 0), 1, 240), ((4, 0), (5, 0), 7)]:
        results = launch(source, {"x": mx.zeros(shape)}, outputs, grid, init_value=7)
        check(results, [np.zeros((0, 2)), [first, 7]])
    assert metal_scale(mx.zeros((0, 3))).tolist() == []


@pytest.mark.parametrize("bytes_", [15, 16, 17, 4095, 4096, 4097])
def test_init_value(bytes_):
    outputs = {"a": (bytes_, "int8"), "b": (bytes_, "complex64")}
    results = launch("", {}, outputs, 1, init_value=-2.5)
    check(results, [np.full(bytes_, -2), np.full(bytes_, -2.5)])


def test_cuda_has_every_dtype_and_its_own_headers():
    values = {dtype: sample(np.random.default_rng(0), 5, dtype) for dtype in DTYPES}
    source = "auto i = cg::this_grid().thread_rank();"
    source += "".join(f"y_{t}[i] = x_{t}[i];" for t in DTYPES)
    source += "y_float16[i] = abs(T(y_float16[i])); y_complex64[i] *= complex64_t(0, 1);"
    inputs = {f"x_{dtype}": put(each, dtype) for dtype, each in values.items()}
    outputs = {f"y_{dtype}": (5, dtype) for dtype in DTYPES}
    values |= {"float16": abs(values["float16"]), "complex64": values["complex64"] * 1j}
    results = launch(source, inputs, outputs, 5, make=CUDA, template=[("T", mx.float16)])
    check(results, list(values.values()))


def test_cuda_blocks_are_whole_and_have_dynamic_shared_memory():
    source = """
    extern __shared__ int shared[];
    shared[FAR] = 3;
    int threads = __syncthreads_count(true);
    if (threadIdx.x + threadIdx.y + threadIdx.z == 0)
        y[(blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x] =
            exp(T(0)) * T(twice(threads) + shared[FAR]);
    """
    options = {"header": "__device__ int twice(int x) { return 2 * x; }", "shared_memory": 65536}
    options["template"] = [("FAR", 16383), ("T", mx.bfloat16)]
    results = launch(source, {}, {"y": (12, "bfloat16")}, (9, 5, 3), (8, 2, 2), CUDA, **options)
    check(results, [rounded([67] * 12, "bfloat16")])


def test_a_file_that_is_included_may_change(tmp_path):
    program = f"""
import wootz.core as mx
one = (1, 1, 1)
kernel = mx.fast.cuda_kernel("k", [], ["y"], "y[0] = VALUE;", '#include "{tmp_path}/value.h"')
y = kernel(inputs=[], output_shapes=[1], output_dtypes=[mx.int32], grid=one, threadgroup=one)
try:
    print(mx.precompile(y, architecture="sm_80"))
except RuntimeError:
    print("error")"""
    for text, printed in [("#define VALUE 1", "1\n"), ("", "error\n")]:
        (tmp_path / "value.h").write_text(text)
        assert run_python("-c", program) == printed


@pytest.mark.gpu
@each_language
def test_new_scalars_and_sizes_compile_nothing(scale):
    x = put(X)
    mx.eval(scale(x))
    before = mx.counters()
    for factor in [3.0, 4.0]:
        result = scale(x, factor)
        mx.eval(result)
        np.testing.assert_allclose(result, X * factor + 1, atol=1e-6)
    assert mx.counters().plans_made == before.plans_made
    mx.eval(scale(x[:4]))
    assert mx.counters().kernels_compiled == before.kernels_compiled


def test_numbers_take_no_kernels_of_their_own():
    assert [each.kind for each in mx.planned_kernels(metal_scale(put(X)))] == ["tested"]


@pytest.mark.gpu
def test_verbose_prints_the_source(capfd):
    kernel = mx.fast.metal_kernel("named", ["x"], ["y"], "y[0] = x[0]; // Mine.\n;")
    sizes = {"grid": (1, 1, 1), "threadgroup": (1, 1, 1)}
    kernel(inputs=[put(X)], output_shapes=[1], output_dtypes=[mx.int8], verbose=True, **sizes)
    printed = capfd.readouterr().out
    assert "y[0] = x[0]; // Mine." in printed and "int8_t* y" in printed


@each_language
def test_the_cpu_refuses(scale):
    with mx.stream(mx.cpu), pytest.raises(ValueError, match="run only on the GPU"):
        mx.eval(scale(put(X)))


@each_language
def test_vmap_and_compile(scale):
    check_scaled(mx.vmap(scale, in_axes=1)(put(X)), X.T * 2 + 1)

    @mx.compile
    def chain(x):
        for _ in range(10):
            x = scale(x, 0.5) - 0.75
        return x

    # It is run at once if its argument has values.
    result, expected = put(X) if on_gpu() else -put(-X), X
    for _ in range(8 if on_gpu() else 1):
        result, expected = chain(result), (expected - 0.5) / 1024 + 0.5
        check_scaled(result, expected)


@each_language
def test_derivatives_need_rules(scale):
    x = put(X)
    with pytest.raises(ValueError, match=r"has no derivative.*vjp"):
        mx.grad(lambda x: scale(x).sum())(x)
    with pytest.raises(ValueError, match=r"has no derivative.*jvp"):
        mx.jvp(scale, [x], [x])
    with pytest.raises(ValueError, match="has no derivative"):
        mx.grad(lambda x: mx.vmap(mx.compile(mx.custom_function(scale)))(x).sum())(x)

    ruled = mx.custom_function(scale)
    ruled.vjp(lambda x, cotangent, output: scale(cotangent) - 1)
    ruled.jvp(lambda x, tangent: scale(tangent) - 1)
    check_scaled(mx.grad(lambda x: (ruled(x) ** 2).sum())(x), 8 * X + 4)
    check_scaled(mx.grad(lambda x: (mx.checkpoint(ruled)(x) ** 2).sum())(x), 8 * X + 4)
    check_scaled(mx.jvp(ruled, [x], [x])[1][0], 2 * X)
    check_scaled(mx.jvp(lambda x: x * mx.stop_gradient(scale(x)), [x], [x])[1][0], X * (2 * X + 1))


@each_language
def test_a_file_with_a_kernel_must_be_trusted(scale, tmp_path):
    path = str(tmp_path / "f.npz")
    mx.export_function(path, lambda x: scale(x) * 3, put(X), shapeless=True)
    with pytest.raises(Exception, match="trust_kernels"):
        mx.import_function(path)
    imported = mx.import_function(path, trust_kernels=True)
    for values in [X, np.tile(X, (70, 2))]:
        check_scaled(imported(put(values))[0], values * 6 + 3)


def test_export_keeps_every_argument(tmp_path):
    def fun(x):
        source = "atomic_fetch_add_explicit(y, T(N) * x[x_strides[1]] + ON + none_shape[1], ORDER);"
        options = {"header": "#define ORDER memory_order_relaxed", "init_value": 0.5}
        options |= {"atomic_outputs": True, "ensure_row_contiguous": False}
        options["template"] = [("T", mx.int8), ("N", 259), ("ON", True)]
        inputs = {"x": x.T, "none": mx.zeros((0, 4))}
        return launch(source, inputs, {"y": ((), "float32"), "z": (2, "int32")}, (1, 2), **options)

    path = str(tmp_path / "f.npz")
    mx.export_function(path, fun, put(X))
    results = mx.import_function(path, trust_kernels=True)(put(X))
    check(results, [0.5 + 2 * (3 * X[1, 0] + 5), [0, 0]], 4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": []}, "expected 1 inputs, got 0"),
        ({"output_dtypes": []}, "expected 1 output shapes and dtypes, got 1 and 0"),
        ({"output_shapes": [(-1,)]}, "negative"),
        ({"grid": (-1, 1, 1)}, "grid's sizes"),
        ({"grid": (2**32, 1, 1)}, "grid's sizes"),
        ({"threadgroup": (0, 1, 1)}, "1 to 1024 threads"),
        ({"threadgroup": (33, 32, 1)}, "1 to 1024 threads"),
        ({"template": [("T", 1.5)]}, "a bool, an int or a dtype"),
        ({"template": [("a b", 1)]}, "not an identifier"),
        ({"grid": (2**31, 2**31, 1)}, "too large"),
        ({"inputs": [mx.broadcast_to(mx.array(1), (2**31,))]}, "x_shape holds int32"),
    ],
)
def test_bad_calls(change, message):
    kernel = mx.fast.metal_kernel("k", ["x"], ["y"], "y[0] = x_shape[0];", "", False)
    arguments = {"inputs": [1], "output_shapes": [1], "output_dtypes": [mx.int32]}
    arguments |= {"grid": (64, 64, 1), "threadgroup": (1, 1, 1)}
    with pytest.raises(ValueError, match=message):
        build(*kernel(**arguments | change))


def test_bad_kernels():
    for arguments, message in [
        (("a\nb", ["x"], ["y"], ""), "a name may have only"),
        (("k", ["x"], [], ""), "at least one output"),
        (("k", ["x"], ["x"], ""), "two arrays are named 'x'"),
        (("k", ["1x"], ["y"], ""), "not an identifier"),
        (("k", [], ["y"], "\0"), "null character"),
        (("k", [], ["y"], "", "", True, False, {"math_mode": "quick"}), "math_mode='quick'"),
    ]:
        with pytest.raises(ValueError, match=message):
            mx.fast.metal_kernel(*arguments)
    with pytest.raises(ValueError, match="CUDA takes at most"):
        build(*launch("", {}, {"y": (1, "int8")}, (1, 65536), 1, CUDA))
    with pytest.raises(RuntimeError, match=r"cuda_kernel 'tested' does not compile:\nsource\(2\)"):
        build(*launch("\nmissing();", {}, {"y": (1, "int8")}, 1, 1, CUDA))


@pytest.mark.gpu
def test_bad_compiled_code():
    for change, message in [
        ({"scalars": [60, 2.0]}, "5 parameters, got 2 arrays and 2 scalars"),
        ({"scalars": [60, 2.0, 1.0, 5]}, "has no parameter"),
        ({"scalars": [2**32, 2.0, 1.0]}, "only 4 bytes"),
        ({"inputs": [1, 2]}, "does not suit a pointer"),
        ({"name": "other"}, "could not find"),
        ({"compiled_source": PTX.replace(b"mul.rn", b"mull")}, "line 13"),
        ({"compiled_source": b"\x7fELF"}, "cut short"),
    ]:
        with pytest.raises((ValueError, RuntimeError), match=message):
            mx.eval(ptx_scale(put(X), **change))
    check_scaled(ptx_scale(put(X), scalars=[60, 2.0, 1.0, 0, 0]), X * 2 + 1)


def test_the_kernels_in_mlx_lm():
    script = Path(__file__).with_name("mlx_lm_kernels.py")
    assert run_python("-m", "wootz", "run", script, "gpu" if on_gpu() else "cpu") == "Done.\n"
