"""Times loading from the page cache, and saving, beside each format's own library and MLX.

python bench/files.py [FOLDER]
"""

import functools
import pathlib
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import gguf
import mlx.core
import numpy as np
import safetensors.numpy
import wootz.core

ROUNDS = 3
ARRAYS = {f"w{i}": np.random.default_rng(i).random((2048, 4096), np.float32) for i in range(8)}


def report(title: str, gigabytes: float, contenders: dict[str, Callable[[], Any]]) -> None:
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(ROUNDS):
        for name, run in contenders.items():
            # A program loads once, so its memory is new.
            wootz.core.clear_cache()
            mlx.core.clear_cache()
            start = time.perf_counter()
            kept = run()
            best[name] = min(best[name], time.perf_counter() - start)
            del kept
    print(f"{title:18}", *(f"{name} {gigabytes / each:5.2f} GB/s " for name, each in best.items()))


def load(mx: Any, path: pathlib.Path) -> Any:
    arrays = mx.load(str(path))
    mx.eval(arrays)
    return arrays


def loaders(path: pathlib.Path) -> dict[str, Callable[[], Any]]:
    libraries = {"wootz": wootz.core, "mlx": mlx.core}
    return {name: functools.partial(load, mx, path) for name, mx in libraries.items()}


def plain_formats(folder: pathlib.Path) -> None:
    gigabytes = sum(each.nbytes for each in ARRAYS.values()) / 1e9
    ours, theirs = ({k: mx.array(v) for k, v in ARRAYS.items()} for mx in (wootz.core, mlx.core))
    tensors, archive = folder / "a.safetensors", folder / "a.npz"
    savers = {
        "wootz": lambda: wootz.core.save_safetensors(tensors, ours),
        "mlx": lambda: mlx.core.save_safetensors(tensors, theirs),
        "safetensors": lambda: safetensors.numpy.save_file(ARRAYS, tensors),
    }
    report("save safetensors", gigabytes, savers)
    own = {"safetensors": lambda: safetensors.numpy.load_file(tensors)}
    report("load safetensors", gigabytes, loaders(tensors) | own)
    savers = {
        "wootz": lambda: wootz.core.savez(archive, **ours),
        "mlx": lambda: mlx.core.savez(archive, **theirs),
        "numpy": lambda: np.savez(archive, **ARRAYS),
    }
    report("save npz", gigabytes, savers)
    report("load npz", gigabytes, loaders(archive) | {"numpy": lambda: dict(np.load(archive))})


def block_format(path: pathlib.Path, name: str) -> None:
    """The rate is that of the float16 values that the blocks stand for."""
    kind = gguf.GGMLQuantizationType[name]
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(8, 60, (4096, 4096 // elements * size), np.uint8)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tensor("w.weight", blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    own = {"gguf": lambda: gguf.dequantize(gguf.GGUFReader(path).tensors[0].data, kind)}
    report(f"load {name}", 2 * 4096**2 / 1e9, loaders(path) | own)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else None) as temporary:
        plain_formats(pathlib.Path(temporary))
        for name in ["Q4_0", "Q8_0", "Q2_K", "Q4_K", "Q6_K"]:
            block_format(pathlib.Path(temporary, "a.gguf"), name)
