"""Evaluation, devices, and the libraries that are loaded when they are needed."""

import os

import pytest
import wootz.core as mx
from support import kinds, run_python


def test_eval_takes_trees():
    a, b = mx.arange(3) + 1, mx.arange(3) * 2
    mx.async_eval({"a": [(a, None)], "text": "ignored"}, b)
    assert kinds(a, b) == []
    assert (a + b).tolist() == [1, 4, 7]


def test_streams_and_devices():
    device = mx.default_device()
    stream = mx.new_stream(mx.cpu)
    assert (
        stream.device == mx.cpu and mx.cpu == stream.device and stream != mx.default_stream(mx.cpu)
    )
    x = mx.arange(100_000) * 2
    with mx.stream(stream):
        assert mx.default_stream(mx.default_device()) == stream
        y = x + 1
    assert mx.default_device() == device
    z = y - x
    assert [kernel.device for kernel in mx.planned_kernels(y)][-1] == mx.cpu
    assert z.sum().item() == 100_000
    mx.synchronize(stream)
    assert {"device_name", "architecture"} <= mx.device_info().keys()


def test_a_missing_gpu_is_explained():
    program = """
import wootz.core as mx
assert mx.default_device() == mx.cpu and not mx.is_available(mx.gpu)
try:
    mx.ones(1, stream=mx.gpu)
except ValueError as error:
    print(error)
"""
    assert "NVIDIA's driver" in run_python("-c", program, CUDA_VISIBLE_DEVICES="")


@pytest.mark.gpu
def test_the_gpu_is_the_default():
    assert "gpu" in run_python("-c", "import wootz.core as mx; print(mx.default_device())")


def needing(library, use, package, *marks):
    return pytest.param(library, use, package, marks=marks, id=library)


@pytest.mark.parametrize(
    ("library", "use", "package"),
    [
        needing("libcuda.so.1", "mx.set_default_device(mx.gpu)", "NVIDIA's driver"),
        needing(
            "libnvrtc.so.13", "mx.precompile(x + 1, architecture='sm_80')", "nvidia-cuda-nvrtc"
        ),
        needing("libopenblas.so.0", "mx.eval(mx.linalg.eig(x))", "OpenBLAS"),
        needing("libcublasLt.so.13", "mx.eval(x @ x)", "nvidia-cublas", pytest.mark.gpu),
        needing(
            "libcufft.so.12", "mx.eval(mx.fft.fft(x, 1 << 16))", "nvidia-cufft", pytest.mark.gpu
        ),
        needing(
            "libcusolver.so.12", "mx.eval(mx.linalg.qr(x))", "nvidia-cusolver", pytest.mark.gpu
        ),
        needing(
            "libcudnn.so.9",
            "mx.eval(mx.conv1d(x[None], x.reshape(-1, 4, 256)))",
            "nvidia-cudnn",
            pytest.mark.gpu,
        ),
    ],
)
def test_a_library_that_cannot_be_loaded_gets_one_sentence(library, use, package, tmp_path):
    (tmp_path / library).touch()
    program = f"""
import wootz.core as mx
x = mx.eye(256)
try:
    {use}
except ValueError as error:
    print(error)
print(x.sum().item())
"""
    path = os.pathsep.join([str(tmp_path), os.environ.get("LD_LIBRARY_PATH", "")])
    sentence, result = run_python("-c", program, LD_LIBRARY_PATH=path).splitlines()
    assert f"needs {library}" in sentence and package in sentence and ". " not in sentence
    assert result == "256.0"


def test_importing_does_not_import_numpy():
    assert run_python("-c", "import sys, wootz.core; print('numpy' in sys.modules)") == "False\n"
