"""npy, npz and safetensors, against their own libraries; and what all the formats share."""

import errno
import gzip
import io
import json
import os
import resource
import struct
import threading
import zipfile

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import wootz.core as mx
from support import DTYPES, assert_equal, get, put, run_python, sample

rng = np.random.default_rng(0)
NUMPY_DTYPES = [dtype for dtype in DTYPES if dtype != "bfloat16"]
SHAPES = [(), (0,), (3, 0, 2), (5,), (2, 3, 4)]
SAVERS = {
    "npy": lambda file, x: mx.save(file, x),
    "npz": lambda file, x: mx.savez(file, x=x),
    "safetensors": lambda file, x: mx.save_safetensors(file, {"x": x}),
    "gguf": lambda file, x: mx.save_gguf(file, {"x": x}),
}
each_format = pytest.mark.parametrize("format", SAVERS)
# Several pieces of a parallel read, the last of them short.
LARGE = rng.standard_normal(2_200_001).astype(np.float32)


def load_x(file, **options):
    loaded = mx.load(file, **options)
    return loaded["x"] if isinstance(loaded, dict) else loaded


def saved_bytes(format, values):
    file = io.BytesIO()
    SAVERS[format](file, mx.array(values))
    return file.getvalue()


def assert_same(x, values):
    assert get(x).dtype == values.dtype.newbyteorder("=")
    assert_equal(x, values)


def npy_with(header, data=b""):
    return io.BytesIO(b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header + data)


def safetensors_with(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return io.BytesIO(struct.pack("<Q", len(text)) + text + data)


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_npy_both_ways(tmp_path, dtype):
    path = tmp_path / "a.npy"
    for shape in SHAPES:
        values = sample(rng, shape, dtype)
        swapped = values.astype(values.dtype.newbyteorder(">"))
        for stored in (values, swapped, swapped.T, values.copy(order="F")):
            np.save(path, stored)
            assert_same(mx.load(path), stored)
        mx.save(path, put(values, dtype))
        expected = io.BytesIO()
        np.save(expected, values)
        assert path.read_bytes()[-values.nbytes - 1 :] == expected.getvalue()[-values.nbytes - 1 :]
        np.testing.assert_array_equal(np.load(path, mmap_mode="r"), values, strict=True)


def test_npy_as_others_write_it():
    values = np.arange(6, dtype=np.int16).reshape(2, 3)
    for version in [(1, 0), (2, 0), (3, 0)]:
        file = io.BytesIO()
        np.lib.format.write_array(file, values, version)
        assert_same(mx.load(io.BytesIO(file.getvalue()), "npy"), values)
    for header in [
        b"{'descr': '<i2', 'fortran_order': False, 'shape': (2L, 3L), }\n",
        b'{"shape":(2,3),"fortran_order":False,"descr":"=i2"}',
    ]:
        assert_same(mx.load(npy_with(header, values.tobytes()), "npy"), values)
    header = b"{'descr': '|b1', 'fortran_order': True, 'shape': (3, ), }"
    assert mx.load(npy_with(header, b"\0\2\xff"), "npy").sum().item() == 2


@pytest.mark.parametrize("order", "<>")
def test_complex128_narrows(tmp_path, order):
    values = (LARGE[:20_000] + 1j * LARGE[-20_000:].astype(float) / 3).astype(order + "c16")
    np.save(tmp_path / "a", values)
    assert_same(mx.load(tmp_path / "a.npy"), values.astype(np.complex64))


@each_format
def test_bfloat16_keeps_its_bits(format):
    x = put([1.5, -3e38, 1e-40, np.inf], "bfloat16")
    stored = saved_bytes(format, x)
    assert (get(x).view(np.uint32) >> 16).astype(np.uint16).tobytes() in stored
    loaded = load_x(io.BytesIO(stored), format=format)
    assert loaded.dtype == mx.bfloat16
    assert_equal(loaded, get(x))


@pytest.mark.parametrize("saver", ["savez", "savez_compressed"])
def test_npz_both_ways(tmp_path, saver):
    named = {dtype: sample(rng, (3, 5), dtype) for dtype in NUMPY_DTYPES}
    named |= {"größe/层.0": LARGE[:600_000], "a.npy": np.float64(2), "": np.zeros((0, 4), np.int8)}
    path = tmp_path / "wörter.npz"
    swapped = np.arange(12, dtype=">i4").reshape(3, 4).T
    getattr(np, saver)(path, swapped, **named)
    loaded = mx.load(path)
    named["arr_0"] = swapped.astype(np.int32)
    assert loaded.keys() == named.keys()
    getattr(mx, saver)(path, loaded.pop("arr_0"), **loaded)
    with np.load(path) as archive:
        assert set(archive) == named.keys()
        for name, values in named.items():
            np.testing.assert_array_equal(archive[name], values, strict=True)
    with zipfile.ZipFile(path) as archive:
        method = archive.getinfo("größe/层.0.npy").compress_type
    assert method == (zipfile.ZIP_STORED if saver == "savez" else zipfile.ZIP_DEFLATED)


def test_files_with_no_arrays(tmp_path):
    mx.savez(tmp_path / "a")
    mx.save_safetensors(tmp_path / "a", {})
    mx.save_gguf(tmp_path / "a", {})
    assert [mx.load(path) for path in tmp_path.iterdir()] == [{}, {}, {}]
    assert list(np.load(tmp_path / "a.npz")) == []
    assert safetensors.numpy.load_file(tmp_path / "a.safetensors") == {}


def test_safetensors_both_ways(tmp_path):
    named = {f"{d} é{s}": sample(rng, s, d) for d in NUMPY_DTYPES for s in SHAPES}
    metadata = {"format": "pt", "ключ": 'a "quoted"\nline'}
    path = tmp_path / "a.safetensors"
    safetensors.numpy.save_file(named, path, metadata)
    loaded, got = mx.load(path, return_metadata=True)
    assert got == metadata
    assert loaded.keys() == named.keys()
    mx.save_safetensors(path, loaded, got)
    with safetensors.safe_open(path, "np") as file:
        assert file.metadata() == metadata
        for name, values in named.items():
            assert_same(loaded[name], values)
            np.testing.assert_array_equal(file.get_tensor(name), values, strict=True)


def test_safetensors_unaligned_with_null_metadata_and_fp8():
    header = {
        "__metadata__": None,
        "b": {"dtype": "F64", "shape": [2], "data_offsets": [3, 19]},
        "a": {"dtype": "F8_E4M3", "shape": [3], "data_offsets": [0, 3]},
    }
    file = safetensors_with(header, b"\x38\x40\xb8" + struct.pack("<2d", 0.1, 0.2))
    loaded, metadata = mx.load(file, "safetensors", True)
    assert metadata == {}
    assert_equal(mx.from_fp8(loaded["a"]), [1, 2, -1])
    assert_equal(loaded["b"] * 2, [0.2, 0.4])


@each_format
def test_any_layout_is_saved(tmp_path, format):
    values = LARGE[:120].reshape(4, 5, 6)
    x = put(values)
    path = tmp_path / f"a.{format}"
    views = [lambda a: a.T, lambda a: a[::-1, 1:, ::2], lambda a: a[2], lambda a: a[1] * 2]
    for view in views:
        SAVERS[format](path, view(x))
        assert_same(load_x(path), view(values))
    SAVERS[format](path, mx.broadcast_to(x[0, 0], (3, 6)))
    assert_same(load_x(path), np.broadcast_to(values[0, 0], (3, 6)))
    # More than one download from a GPU.
    SAVERS[format](path, put(LARGE) * 2)
    assert_same(load_x(path), LARGE * 2)


@each_format
def test_loading_is_lazy_and_holds_one_copy(tmp_path, format):
    path = tmp_path / f"a.{format}"
    SAVERS[format](path, mx.array(LARGE))
    files, before = len(os.listdir("/proc/self/fd")), mx.get_active_memory()
    x = load_x(path)
    path.unlink()
    assert mx.get_active_memory() <= before
    mx.eval(x)
    assert LARGE.nbytes <= mx.get_active_memory() - before <= 1.07 * LARGE.nbytes
    assert len(os.listdir("/proc/self/fd")) == files
    assert_same(x, LARGE)


def test_unread_arrays_work_everywhere(tmp_path):
    np.save(tmp_path / "a", LARGE[:40_000])
    values = LARGE[:40_000]

    def fresh():
        return mx.load(tmp_path / "a.npy")

    assert_equal(fresh() + 1, values + 1)
    assert_equal(mx.add(fresh(), 1, stream=mx.cpu), values + 1)
    assert fresh()[7].item() == values[7]
    np.testing.assert_array_equal(np.array(fresh()), values)
    x = fresh()
    x[0] = 5
    assert_equal(x, np.r_[5, values[1:]])
    assert_equal(mx.grad(lambda x: (x * x).sum())(fresh()), 2 * values)
    weights = fresh()
    compiled = mx.compile(lambda x: [mx.maximum(x, weights) + i for i in range(20)])
    for _ in range(3):
        assert_equal(compiled(fresh())[1], values + 1)


def test_small_files_are_not_kept_open(tmp_path):
    mx.save(tmp_path / "a", mx.arange(4))
    files = len(os.listdir("/proc/self/fd"))
    arrays = [mx.load(tmp_path / "a.npy") for _ in range(10)]
    assert len(os.listdir("/proc/self/fd")) == files
    assert sum(arrays).tolist() == [0, 10, 20, 30]


@each_format
def test_saving_over_the_source_loses_nothing(tmp_path, format):
    path = tmp_path / f"a.{format}"
    SAVERS[format](path, mx.array(LARGE))
    unread = load_x(path)
    SAVERS[format](path, load_x(path)[:9] + 1)
    assert_same(load_x(path), LARGE[:9] + 1)
    assert_same(unread, LARGE)


def test_a_source_that_another_program_rewrites_is_an_error(tmp_path):
    np.save(tmp_path / "a", LARGE)
    x = mx.load(tmp_path / "a.npy")
    np.save(tmp_path / "a", LARGE[:5])
    for _ in range(2):
        with pytest.raises(mx.FileError, match=r"a\.npy: it was changed"):
            mx.eval(x + 1)


@each_format
def test_a_failed_save_leaves_the_old_file(tmp_path, format):
    path = tmp_path / f"a.{format}"
    path.write_bytes(b"old")
    x = put(LARGE)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (LARGE.nbytes // 2, limits[1]))
    try:
        with pytest.raises(mx.FileError, match=f"a.{format}: File too large") as raised:
            SAVERS[format](path, x)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.errno == errno.EFBIG
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_saving_follows_a_link_to_a_file_that_is_not_there_yet(tmp_path):
    for name, target in [("latest", "step"), ("step", "first"), ("loop", "loop")]:
        (tmp_path / f"{name}.npy").symlink_to(f"{target}.npy")
    mx.save(tmp_path / "latest.npy", mx.arange(3))
    assert (tmp_path / "step.npy").is_symlink()
    assert np.load(tmp_path / "first.npy").tolist() == [0, 1, 2]
    with pytest.raises(mx.FileError, match="symbolic links"):
        mx.save(tmp_path / "loop.npy", mx.arange(3))


def test_saving_keeps_links_permissions_and_pipes(tmp_path):
    target, link, pipe = tmp_path / "target", tmp_path / "link.npy", tmp_path / "pipe.npz"
    target.touch(0o600)
    link.symlink_to(target)
    mx.save(link, mx.arange(3))
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert np.load(target).tolist() == [0, 1, 2]

    os.mkfifo(pipe)
    writer = threading.Thread(target=lambda: mx.savez(pipe, x=mx.array(LARGE)))
    writer.start()
    with pipe.open("rb") as file:
        assert_same(load_x(file), LARGE)
    writer.join()
    assert pipe.is_fifo()


@each_format
def test_file_objects(tmp_path, format):
    path = tmp_path / f"a.{format}"
    with path.open("wb") as file:
        file.write(b"preamble")
        SAVERS[format](file, mx.array(LARGE))
    with path.open("rb") as file:
        file.read(8)
        x = load_x(file)
    assert_same(x, LARGE)
    with gzip.open(path, "wb") as file:
        SAVERS[format](file, mx.arange(5))
    with gzip.open(path, "rb") as file:
        assert load_x(file).tolist() == [0, 1, 2, 3, 4]

    class BrokenFile(io.BytesIO):
        def read(self, size):
            raise KeyError("ours")

        write = read

    with pytest.raises(KeyError, match="ours"):
        mx.load(BrokenFile(path.read_bytes()), format)
    with pytest.raises(KeyError, match="ours"):
        SAVERS[format](BrokenFile(), x)


def test_arrays_follow_each_other_in_a_file_object():
    file = io.BytesIO()
    arrays = [mx.arange(3), mx.zeros(0), mx.array(True)]
    for each in arrays:
        mx.save(file, each)
    file.seek(0)
    assert [mx.load(file, "npy").tolist() for _ in arrays] == [[0, 1, 2], [], True]


@each_format
def test_every_truncation_is_an_error_that_names_the_file(format):
    whole = saved_bytes(format, np.arange(8, dtype=np.int32))
    for length in range(len(whole)):
        file = io.BytesIO(whole[:length])
        file.name = "cut"
        with pytest.raises(mx.FileError, match="cannot load cut: it is truncated"):
            mx.load(file, format)


@each_format
def test_no_damaged_byte_crashes(format):
    whole = saved_bytes(format, np.arange(8, dtype=np.int32).reshape(2, 4))
    refused = 0
    for at in range(len(whole)):
        for byte in (0, 0x39, 0x7F, 0xFF):
            try:
                mx.eval(mx.load(io.BytesIO(whole[:at] + bytes([byte]) + whole[at + 1 :]), format))
            except mx.FileError:
                refused += 1
    assert refused > len(whole)


@pytest.mark.parametrize(
    ("descr", "shape", "cause"),
    [
        ("'|O'", "(1,)", r'type "\|O" has no dtype'),
        ("[('a', '<f4')]", "(1,)", "structured"),
        ("'<f4'", "(-1,)", "cannot be negative"),
        ("'<f4'", "(1000000000000,)", "truncated.*4000000000000 bytes"),
        ("'<f4'", "(4294967296, 4294967296)", "too many elements"),
        ("'<f4'", "(99999999999999999999,)", "expected a length"),
        ("'<f4'", str((1,) * 65), "at most 64 axes"),
    ],
)
def test_lying_npy(descr, shape, cause):
    header = f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}".encode()
    with pytest.raises(mx.FileError, match=cause):
        mx.load(npy_with(header, bytes(8)), "npy")


def tensor(dtype="U8", shape=(4,), offsets=(0, 4)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({"a": tensor(shape=[5])}, 'tensor "a".*takes 5 bytes'),
        ({"a": tensor(shape=[4.0])}, "expected an integer"),
        ({"a": tensor(shape=[-4])}, "negative"),
        ({"a": tensor(offsets=[2**64 - 4, 0])}, "expected an integer"),
        ({"a": tensor(shape=[2**40], offsets=[0, 2**40])}, "truncated"),
        ({"a": tensor("F4")}, '"F4" has no dtype'),
        ({"a": tensor(), "b": tensor(offsets=[3, 7])}, '"a" and "b" overlap'),
        ({"a": 1}, "expected a dtype"),
        ({"__metadata__": {"a": 1}}, "not a string"),
        ([], "not a JSON object"),
        (b'{"a": 1, "a": 1}', '"a" twice'),
        pytest.param(b"[" * 100_000, "nested more than 3 deep", id="deep"),
    ],
)
def test_lying_safetensors(header, cause):
    with pytest.raises(mx.FileError, match=cause):
        mx.load(safetensors_with(header, bytes(8)), "safetensors")


def test_headers_have_limits():
    pointer = io.BytesIO(b"version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(mx.FileError, match=r"git-lfs.*the limit is 100000000"):
        mx.load(pointer, "safetensors")
    with pytest.raises(mx.FileError, match="the limit is 65535"):
        mx.load(io.BytesIO(b"\x93NUMPY\x02\x00\xff\xff\xff\xff"), "npy")


def test_lying_npz(tmp_path):
    whole = bytearray(saved_bytes("npz", LARGE))
    whole[100_000] ^= 1
    (tmp_path / "a.npz").write_bytes(whole)
    with pytest.raises(mx.FileError, match=r'"x\.npy" in .*a\.npz: CRC'):
        mx.eval(mx.load(tmp_path / "a.npz"))

    file = io.BytesIO()
    np.savez_compressed(file, x=np.zeros(9))
    whole = bytearray(file.getvalue())
    size_field = whole.rindex(b"PK\x01\x02") + 24
    struct.pack_into("<I", whole, size_field, 2**31)
    with pytest.raises(mx.FileError, match="more than the file can hold"):
        mx.load(io.BytesIO(whole), "npz")


def test_bad_arguments(tmp_path):
    x, path = mx.ones(2), tmp_path / "a"
    for kind in (FileNotFoundError, RuntimeError, ValueError):
        with pytest.raises(kind, match=r"cannot load .*a\.npz: No such file"):
            mx.load(tmp_path / "a.npz")
    with pytest.raises(FileNotFoundError, match=r"cannot save .*a/b\.npy"):
        mx.save(path / "b", x)
    for call, cause in [
        (lambda: mx.load(path), "no extension"),
        (lambda: mx.load(io.BytesIO()), "no extension"),
        (lambda: mx.load("a.pt"), 'got "pt"'),
        (lambda: mx.load("a.npy", return_metadata=True), "no metadata"),
        (lambda: mx.load(tmp_path, "npy"), "not a regular file"),
        (lambda: mx.load(io.StringIO(), "npy"), "binary mode"),
        (lambda: mx.save(3, x), "expected a path"),
        (lambda: mx.savez(path, x, arr_0=x), "by position and by name"),
        (lambda: mx.savez(path, a=[1]), "must be an array"),
        (lambda: mx.save_safetensors(path, {"a": x}, {"b": 1}), "must be a string"),
        (lambda: mx.save_safetensors(path, {"__metadata__": x}), "no array may be named"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.cpu
def test_importing_leaves_pythons_openssl_alone():
    program = "import ssl; print(ssl.OPENSSL_VERSION, ssl.get_default_verify_paths())"
    assert run_python("-c", "import wootz; " + program) == run_python("-c", program)
