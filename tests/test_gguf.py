"""GGUF, against llama.cpp's own package."""

import io
import struct

import gguf
import numpy as np
import pytest
import wootz.core as mx
from support import assert_close, assert_equal, get, put, sample

rng = np.random.default_rng(0)
PLAIN = ["float16", "float32", "float64", "int8", "int16", "int32", "int64"]
# Where the float16 fields of a block are.
HALVES = {
    "Q4_0": [0], "Q4_1": [0, 2], "Q8_0": [0], "Q5_0": [0], "Q5_1": [0, 2], "Q2_K": [80, 82],
    "Q3_K": [108], "Q4_K": [0, 2], "Q5_K": [0, 2], "Q6_K": [208], "IQ4_NL": [0], "IQ4_XS": [0],
    "TQ2_0": [64], "MXFP4": [],
}  # fmt: skip
AFFINE = {"Q4_0": 4, "Q4_1": 4, "Q8_0": 8}


def write(path, fill, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    fill(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def random_blocks(tmp_path, name, rows, columns):
    """A file with the tensor `w.weight`, and its values."""
    kind = gguf.GGMLQuantizationType[name]
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (rows * columns // elements, size), np.uint8)
    for at in HALVES[name]:
        halves = rng.standard_normal((len(blocks), 1)) / 100
        blocks[:, at : at + 2] = halves.astype(np.float16).view(np.uint8)
    if name == "MXFP4":
        blocks[:, 0] = rng.integers(110, 135, len(blocks))
    blocks = blocks.reshape(rows, -1)
    path = write(tmp_path / "a.gguf", lambda w: w.add_tensor("w.weight", blocks, raw_dtype=kind))
    return path, gguf.dequantize(blocks, kind)


@pytest.mark.parametrize("name", [name for name in HALVES if name not in AFFINE])
def test_blocks_are_decoded_to_float16(tmp_path, name):
    path, values = random_blocks(tmp_path, name, 5, 768)
    (w,) = mx.load(path).values()
    assert w.dtype == mx.float16
    assert_equal(w, values.astype(np.float16))


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
def test_decoders_compile_for_the_gpu(tmp_path, architecture):
    results = [mx.load(random_blocks(tmp_path, n, 5, 768)[0]) for n in ["Q3_K", "Q5_K", "MXFP4"]]
    assert mx.precompile(results, architecture=architecture) >= len(results)


@pytest.mark.parametrize("name", AFFINE)
def test_affine_blocks_stay_quantized(tmp_path, name):
    # Several steps of repacking.
    path, values = random_blocks(tmp_path, name, 300, 1056)
    loaded = mx.load(path)
    assert loaded.keys() == {"w.weight", "w.scales", "w.biases"}
    w, scales, biases = loaded["w.weight"], loaded["w.scales"], loaded["w.biases"]
    assert (w.dtype, scales.dtype, biases.dtype) == (mx.uint32, mx.float16, mx.float16)
    wide = scales.astype(mx.float32), biases.astype(mx.float32)
    assert_close(mx.dequantize(w, *wide, 32, AFFINE[name]), values)


@pytest.mark.parametrize("order", list(gguf.GGUFEndian))
def test_reads_plain_tensors_and_metadata(tmp_path, order):
    named = {dtype: sample(rng, (2, 3, 5), dtype) for dtype in PLAIN}
    tokens = [f"tøken {i}" for i in range(9000)]

    def fill(writer):
        writer.add_custom_alignment(128)
        writer.add_array("tokens", tokens)
        writer.add_array("scores", [0.5, -2.0])
        writer.add_bool("flag", True)
        writer.add_uint64("large", 2**63 + 1)
        writer.add_float64("tenth", 0.1)
        for name, values in named.items():
            writer.add_tensor(name, values)

    path = write(tmp_path / "a.gguf", fill, endianess=order)
    loaded, metadata = mx.load(path, return_metadata=True)
    assert metadata.pop("general.architecture") == "llama"
    assert metadata.pop("tokens") == tokens
    assert {key: (x.dtype, x.tolist()) for key, x in metadata.items()} == {
        "general.alignment": (mx.uint32, 128),
        "scores": (mx.float32, [0.5, -2.0]),
        "flag": (mx.bool_, True),
        "large": (mx.uint64, 2**63 + 1),
        "tenth": (mx.float64, 0.1),
    }
    for name, values in named.items():
        np.testing.assert_array_equal(get(loaded[name]), values, strict=True)


@pytest.mark.parametrize("alignment", [{}, {"general.alignment": 256}])
def test_its_library_reads_ours(tmp_path, alignment):
    named = {f"{dtype} é": sample(rng, (3, 5), dtype) for dtype in PLAIN}
    metadata = {
        "name": "naïve",
        "tokens": ["a", "", "ß"],
        "ids": mx.arange(3),
        "on": mx.array(True),
    }
    metadata |= {key: mx.array(value, mx.uint32) for key, value in alignment.items()}
    mx.save_gguf(tmp_path / "a", {n: put(v, v.dtype.name) for n, v in named.items()}, metadata)
    reader = gguf.GGUFReader(tmp_path / "a.gguf")
    for key, value in metadata.items():
        expected = value.tolist() if isinstance(value, mx.array) else value
        assert reader.fields[key].contents() == expected
    assert len(reader.tensors) == len(named)
    for tensor in reader.tensors:
        np.testing.assert_array_equal(tensor.data, named[tensor.name], strict=True)


def test_empty_0d_and_text_that_is_not_utf8(tmp_path):
    texts = {"none": [], "bytes": ["\udcff\udc80"]}
    mx.save_gguf(tmp_path / "a", {"empty": mx.zeros((0, 2)), "one": mx.array(7)}, texts)
    loaded, metadata = mx.load(tmp_path / "a.gguf", return_metadata=True)
    assert (loaded["empty"].shape, loaded["one"].tolist(), metadata) == ((0, 2), 7, texts)


def test_what_cannot_be_saved(tmp_path):
    with pytest.raises(RuntimeError, match="got uint8"):
        mx.save_gguf(tmp_path / "a", {"x": mx.zeros(2, mx.uint8)})
    with pytest.raises(RuntimeError, match="0-d or 1-d"):
        mx.save_gguf(tmp_path / "a", {}, {"x": mx.zeros((2, 2))})
    with pytest.raises(ValueError, match="power of two"):
        mx.save_gguf(tmp_path / "a", {}, {"general.alignment": mx.array(0, mx.uint32)})
    assert list(tmp_path.iterdir()) == []


def entry(name, layout, *fields):
    return struct.pack(f"<Q{len(name)}s{layout}", len(name), name, *fields)


@pytest.mark.parametrize(
    ("tensors", "metadata", "body", "cause"),
    [
        (2**60, 0, b"", "the limit is 400000"),
        (0, 1, struct.pack("<Q", 2**40), "a header may take 100000000"),
        (0, 1, entry(b"k", "IIQ", 9, 8, 10**6), "truncated"),
        (0, 1, entry(b"k", "IIQ", 9, 12, 2**61), "a header may take"),
        (0, 1, entry(b"k", "IIQ", 9, 9, 1), "list of lists"),
        (0, 1, entry(b"k", "I", 13), "unknown type 13"),
        (0, 1, entry(b"general.alignment", "II", 4, 0), "power of two"),
        (1, 0, entry(b"t", "I", 65), "claims 65 axes"),
        (1, 0, entry(b"t", "IQIQ", 1, 256, 16, 0), "type 16, which is not supported"),
        (1, 0, entry(b"t", "IQIQ", 1, 33, 2, 0), "blocks of 32"),
        (1, 0, entry(b"t", "IQIQ", 1, 4, 0, 2**64 - 32), "truncated"),
        (2, 0, entry(b"t", "IQIQ", 1, 4, 0, 0) + entry(b"u", "IQIQ", 1, 4, 0, 8), "overlap"),
        (2, 0, entry(b"t", "IQIQ", 1, 4, 0, 0) + entry(b"t", "IQIQ", 1, 4, 0, 32), "two arrays"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_lies(tensors, metadata, body, cause):
    file = io.BytesIO(b"GGUF" + struct.pack("<IQQ", 3, tensors, metadata) + body + bytes(128))
    with pytest.raises(mx.FileError, match=cause):
        mx.load(file, "gguf")
