"""A file beyond a limit is refused after little reading, in little memory."""

import io
import json
import struct
import zipfile

import pytest
from support import run_python

HEADER_BYTES = 100_000_000
# It allows each loader 64 MB, and counts what it reads.
LOADER = """
import json, pathlib, resource, sys
import wootz.core as mx

def counter(file, name):
    return int(pathlib.Path("/proc/self", file).read_text().split(name + ":")[1].split()[0])

mx.set_default_device(mx.cpu)
mx.eval(mx.arange(10**6).sum())
resource.setrlimit(resource.RLIMIT_AS, (counter("status", "VmSize") * 1024 + (64 << 20), -1))
results = {}
for path in pathlib.Path(sys.argv[1]).iterdir():
    before = counter("io", "rchar")
    try:
        (mx.import_function if path.suffix == ".fn" else mx.load)(path)
    except mx.FileError as error:
        results[path.name] = str(error), counter("io", "rchar") - before
print(json.dumps(results))
"""


def npy(shape, padding=0):
    header = f"{{'descr': '|u1', 'fortran_order': False, 'shape': {shape}}}".ljust(padding).encode()
    return b"\x93NUMPY\x02\x00" + struct.pack("<I", len(header)) + header


def npz(name, *parts):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(name + ".npy", b"".join(parts))
    return file.getvalue()


def function(text):
    return npz("program", npy((len(text),)), text)


def safetensors(text):
    return struct.pack("<Q", len(text)) + text


def gguf(tensors, metadata, layout="", *fields):
    return b"GGUF" + struct.pack("<IQQQc" + layout, 3, tensors, metadata, 1, b"x", *fields)


def many_values():
    return b"[" + b"0," * 4_000_000 + b"0]"


def tensor(shape):
    return json.dumps({"x": {"dtype": "U8", "shape": shape, "data_offsets": [0, 1]}}).encode()


def program(shape):
    trace = {"inputs": [["uint8", shape]], "keywords": [], "any_lengths": False}
    traces = [trace | {"steps": [], "outputs": []}]
    root = {"format": "wootz.function", "version": 1, "metadata": "", "traces": traces}
    return json.dumps(root).encode()


CASES = {
    "header.npy": (lambda: npy((), 65536), "the limit is 65535"),
    "rank.npy": (lambda: npy((1,) * 65), "64"),
    "size.npy": (lambda: npy((2**40,)), "truncated"),
    "header.npz": (lambda: npz("x", npy((), 65536)), "the limit is 65535"),
    "rank.npz": (lambda: npz("x", npy((1,) * 65), b"0"), "64"),
    "size.npz": (lambda: npz("x", npy((2**40,))), "truncated"),
    "header.safetensors": (lambda: struct.pack("<Q", HEADER_BYTES + 1), "limit is 100000000"),
    "rank.safetensors": (lambda: safetensors(tensor([1] * 65)), "64"),
    "nesting.safetensors": (lambda: safetensors(b"[[[[]]]]"), "nested more than 3 deep"),
    "values.safetensors": (lambda: safetensors(many_values()), "more than 4000000 values"),
    "header.gguf": (lambda: gguf(0, 1, "IQ", 8, HEADER_BYTES), "may take 100000000"),
    "rank.gguf": (lambda: gguf(1, 0, "I", 65), "65 axes"),
    "nesting.gguf": (lambda: gguf(0, 1, "IIQ", 9, 9, 1), "list of lists"),
    "tensors.gguf": (lambda: gguf(400_001, 0), "the limit is 400000"),
    "metadata.gguf": (lambda: gguf(0, 400_001), "the limit is 400000"),
    "header.fn": (lambda: function(bytes(HEADER_BYTES + 1)), "the limit is 100000000"),
    "rank.fn": (lambda: function(program([1] * 65)), "64"),
    "nesting.fn": (lambda: function(b"[" * 9 + b"]" * 9), "nested more than 8 deep"),
    "values.fn": (lambda: function(many_values()), "more than 4000000 values"),
}


@pytest.mark.cpu
def test_files_beyond_the_limits(tmp_path):
    for name, (contents, _) in CASES.items():
        with (tmp_path / name).open("wb") as file:
            file.write(contents())
            # A hole, so that the file does have what its header claims. A zip is read from its end.
            if not name.endswith((".npz", ".fn")):
                file.truncate(2 * HEADER_BYTES)
    results = json.loads(run_python("-c", LOADER, tmp_path))
    for name, (_, cause) in CASES.items():
        message, bytes_read = results[name]
        assert cause in message.partition(name)[2], message
        assert bytes_read < (9_000_000 if name.startswith("values") else 300_000), name
