"""Times block-masked products beside PyTorch on the default device, and draws the results.

python bench/masked.py measure docs/figures/masked-cpu.json
python bench/masked.py draw docs/figures/masked.png docs/figures/masked-*.json
"""

import argparse
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import wootz.core as mx
from timing import ON_GPU, TORCH_DEVICE, milliseconds, normal

SIDE, DTYPE = (8192, torch.bfloat16) if ON_GPU else (2048, torch.float32)
DENSITIES = [0.05, 0.1, 0.25, 0.5, 0.75, 1.0]


def random_mask(density: float, block: int = 64) -> torch.Tensor:
    return torch.rand(SIDE // block, SIDE // block, device=TORCH_DEVICE) < density


def sparse_product(a: torch.Tensor, b: torch.Tensor, mask: torch.Tensor) -> Callable[[], Any]:
    """PyTorch's block-sparse product. Building its operand is not timed."""
    from torch.sparse._triton_ops import bsr_dense_mm

    sparse = (a * mask.repeat_interleave(64, 0).repeat_interleave(64, 1)).to_sparse_bsr((64, 64))
    return partial(bsr_dense_mm if ON_GPU else torch.matmul, sparse, b)


def experts() -> dict[str, float]:
    """8192 sorted rows through 64 experts of 2048 by 768."""
    (x, their_x), (w, their_w) = (
        normal(8192, 1, 2048, dtype=DTYPE),
        normal(64, 768, 2048, dtype=DTYPE),
    )
    picks = torch.randint(64, (8192,), device=TORCH_DEVICE).sort().values
    counts = picks.bincount(minlength=64)
    ends, parts = counts.cumsum(0).int(), their_x[:, 0].split(counts.tolist())
    their_w = their_w.transpose(1, 2)
    ours = partial(mx.gather_mm, x, w.swapaxes(1, 2), None, mx.array(picks), sorted_indices=True)
    spellings = [
        lambda: torch._grouped_mm(their_x[:, 0], their_w, ends),
        lambda: torch.cat([rows @ matrix for rows, matrix in zip(parts, their_w, strict=True)]),
    ]
    return {"gather_mm": milliseconds(ours), "PyTorch experts": min(map(milliseconds, spellings))}


def measure(into: Path) -> None:
    torch.manual_seed(0)
    (a, their_a), (b, their_b) = (normal(SIDE, SIDE, dtype=DTYPE) for _ in range(2))

    def masked(mask: torch.Tensor, name: str = "mask_lhs") -> float:
        masks = {name: mx.array(mask)}
        return milliseconds(lambda: mx.block_masked_mm(a, b, SIDE // len(mask), **masks))

    masks = [random_mask(density) for density in DENSITIES]
    blocks = torch.arange(SIDE // 64, device=TORCH_DEVICE)
    offsets = blocks[:, None] - blocks
    results = {
        "setting": f"{mx.device_info()['device_name']}, {SIDE}³ {a.dtype.name}",
        "dense": min(milliseconds(lambda: their_a @ their_b), milliseconds(lambda: a @ b)),
        "wootz": [masked(mask) for mask in masks],
        "bsr": [milliseconds(sparse_product(their_a, their_b, mask)) for mask in masks],
        "mask_rhs 25%": masked(masks[2].T, "mask_rhs"),
        "mask_out 25%": masked(masks[2], "mask_out"),
        "block 32, 25%": masked(random_mask(0.25, 32)),
        "block 128, 25%": masked(random_mask(0.25, 128)),
        "causal": masked(offsets >= 0),
        "banded, 25%": masked(offsets.abs() < len(blocks) * 0.134),
        "10% and one full row": masked(masks[1] | (blocks == len(blocks) - 1)[:, None]),
    } | experts()
    rounded = json.loads(json.dumps(results), parse_float=lambda text: float(f"{float(text):.3g}"))
    into.write_text(json.dumps(rounded, indent=1, ensure_ascii=False) + "\n")
    print(rounded)


def draw(into: Path, files: list[Path]) -> None:
    import matplotlib.pyplot as plt

    figure, panels = plt.subplots(1, len(files), figsize=(4.6 * len(files), 3.2), squeeze=False)
    percent = [100 * density for density in DENSITIES]
    for panel, file in zip(panels[0], files, strict=True):
        results = json.loads(file.read_text())
        panel.plot(percent, results["bsr"], "s-", color="tab:orange", label="PyTorch BSR")
        panel.axhline(results["dense"], linestyle="--", color="gray", label="best dense product")
        panel.plot(percent, results["wootz"], "o-", color="tab:blue", label="Wootz")
        panel.set(xlabel="live blocks of 64, %", ylabel="ms", xlim=(0, 102))
        panel.set_ylim(0, 2 * results["dense"])
        panel.set_title(results["setting"], fontsize=10)
    panels[0][0].legend()
    figure.tight_layout()
    figure.savefig(into, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Times block-masked products, or draws the times.")
    parser.add_argument("action", choices=["measure", "draw"])
    parser.add_argument("into", type=Path)
    parser.add_argument("results", type=Path, nargs="*")
    options = parser.parse_args()
    measure(options.into) if options.action == "measure" else draw(options.into, options.results)
