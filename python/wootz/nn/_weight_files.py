"""Parameters in `.npz` files. NumPy has no bfloat16, so that is two opaque bytes, as in MLX."""

import os
from typing import Any

import numpy as np

import wootz.core as mx


def _checked(file: str | os.PathLike[str]) -> str:
    name = os.fspath(file)
    if not name.endswith(".npz"):
        raise ValueError(f"expected the name of an .npz file, got {name}")
    return name


def _decoded(values: Any) -> mx.array:
    if values.dtype.kind == "V":
        return mx.array(
            (values.view(np.uint16).astype(np.uint32) << 16).view(np.float32), mx.bfloat16
        )
    return mx.array(values, mx.float64 if values.dtype == np.float64 else None)


def _encoded(x: mx.array) -> Any:
    if x.dtype != mx.bfloat16:
        return np.array(x)
    return (np.array(x.astype(mx.float32)).view(np.uint32) >> 16).astype(np.uint16).view("V2")


def read(file: str | os.PathLike[str]) -> dict[str, mx.array]:
    with np.load(_checked(file)) as archive:
        return {name: _decoded(values) for name, values in archive.items()}


def write(file: str | os.PathLike[str], arrays: dict[str, mx.array]) -> None:
    np.savez(_checked(file), **{name: _encoded(x) for name, x in arrays.items()})
