"""Times attention beside PyTorch on the default device: python bench/attention.py [NAME_PREFIX]."""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any

import torch
import wootz.core as mx
from timing import ON_GPU, TORCH_DEVICE, milliseconds, normal

Call = Callable[[], Any]


@dataclasses.dataclass
class Case:
    name: str
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    depth: int
    dtype: torch.dtype = torch.bfloat16 if ON_GPU else torch.float32
    mask: str = ""
    backward: bool = False

    def calls(self) -> tuple[Call, Call]:
        """Ours and PyTorch's. As in a model, k and v are slices of a larger cache."""
        q, their_q = normal(self.batch, self.heads, self.queries, self.depth, dtype=self.dtype)
        room = (self.batch, self.kv_heads, self.keys + 256 * (self.queries < self.keys), self.depth)
        (k, their_k), (v, their_v) = (
            [x[:, :, : self.keys] for x in normal(*room, dtype=self.dtype)] for _ in range(2)
        )
        mask: Any = "causal" if self.mask == "causal" else None
        their_mask = None
        if self.mask == "bool":
            their_mask = torch.ones(self.queries, self.keys, dtype=torch.bool, device=TORCH_DEVICE)
            their_mask = their_mask.tril(self.keys - self.queries)
            mask = mx.array(their_mask)
        elif self.mask == "additive":
            mask, their_mask = normal(self.queries, self.keys, dtype=self.dtype)

        def ours(*operands: mx.array) -> mx.array:
            return mx.fast.scaled_dot_product_attention(
                *operands, scale=self.depth**-0.5, mask=mask
            )

        def theirs(*operands: torch.Tensor) -> torch.Tensor:
            return torch.nn.functional.scaled_dot_product_attention(
                *operands,
                attn_mask=their_mask,
                is_causal=self.mask == "causal",
                enable_gqa=self.heads != self.kv_heads,
            )

        if not self.backward:
            return lambda: ours(q, k, v), lambda: theirs(their_q, their_k, their_v)
        cotangent, their_cotangent = normal(*q.shape, dtype=self.dtype)
        leaves = [x.requires_grad_() for x in (their_q, their_k, their_v)]
        return (
            lambda: mx.vjp(ours, [q, k, v], [cotangent])[1],
            lambda: torch.autograd.grad(theirs(*leaves), leaves, their_cotangent),
        )


BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
CPU_CASES = [
    Case("prefill", 1, 8, 8, 1024, 1024, 64, F32, "causal"),
    Case("prefill", 1, 8, 8, 1024, 1024, 64, BF16, "causal"),
    Case("prefill", 1, 8, 8, 1024, 1024, 64, F16, "causal"),
    Case("prefill", 1, 8, 2, 2048, 2048, 128, BF16, "causal"),
    Case("prefill", 2, 6, 6, 577, 577, 80),
    Case("prefill", 32, 4, 4, 50, 50, 32),
    Case("masked", 1, 8, 8, 1024, 1024, 64, F32, "bool"),
    Case("masked", 1, 8, 8, 1024, 1024, 64, F32, "additive"),
    Case("decode", 1, 32, 8, 1, 300, 64, BF16),
    Case("decode", 1, 32, 8, 1, 32768, 128, BF16),
    Case("decode", 1, 32, 8, 1, 32768, 128, F16),
    Case("decode", 1, 16, 16, 1, 16384, 64, F32),
    Case("decode", 1, 32, 8, 4, 8192, 128, BF16, "bool"),
    Case("training", 1, 8, 8, 1024, 1024, 64, F32, "causal", backward=True),
    Case("training", 4, 8, 2, 512, 512, 64, BF16, "causal", backward=True),
]
GPU_CASES = [
    Case("prefill", 1, 16, 16, 4096, 4096, 128, BF16, "causal"),
    Case("prefill", 1, 13, 13, 2811, 2811, 128, BF16, "causal"),
    Case("prefill", 4, 16, 16, 4096, 4096, 128),
    Case("prefill", 1, 28, 4, 8000, 8000, 128, F16, "causal"),
    Case("prefill", 16, 12, 12, 1024, 1024, 64, BF16, "causal"),
    Case("prefill", 2, 8, 4, 4096, 4096, 256, BF16, "causal"),
    Case("prefill", 32, 16, 16, 577, 577, 80),
    Case("prefill", 256, 8, 8, 50, 50, 32),
    Case("prefill", 1, 16, 16, 2048, 2048, 64, F32, "causal"),
    Case("prefill", 1, 16, 16, 2048, 2048, 128, F32),
    Case("masked", 1, 16, 16, 4096, 4096, 128, BF16, "bool"),
    Case("masked", 1, 16, 16, 4096, 4096, 128, BF16, "additive"),
    Case("decode", 1, 32, 8, 1, 300, 64),
    Case("decode", 1, 32, 8, 1, 4096, 128),
    Case("decode", 1, 32, 8, 1, 131072, 128),
    Case("decode", 64, 32, 8, 1, 2000, 128),
    Case("decode", 8, 16, 16, 1, 8192, 64, F32),
    Case("decode", 1, 32, 8, 8, 65536, 128, BF16, "bool"),
    Case("decode", 1, 8, 8, 128, 65536, 128),
    Case("training", 1, 16, 16, 4096, 4096, 128, BF16, "causal", backward=True),
    Case("training", 16, 12, 12, 1024, 1024, 64, BF16, "causal", backward=True),
    Case("training", 2, 32, 8, 2048, 2048, 128, BF16, "causal", backward=True),
    Case("training", 2, 8, 4, 4096, 4096, 256, BF16, "causal", backward=True),
    Case("training", 1, 16, 16, 4096, 4096, 128, BF16, "additive", backward=True),
    Case("training", 8, 8, 8, 1024, 1024, 64, F32, "causal", backward=True),
]


def main(prefix: str = "") -> None:
    print("| | B, H, Hkv, L, S, D | dtype | mask | Wootz, ms | PyTorch, ms | ratio |")
    print("|---|---|---|---|---|---|---|")
    for case in GPU_CASES if ON_GPU else CPU_CASES:
        if case.name.startswith(prefix):
            ours, theirs = map(milliseconds, case.calls())
            shape = ", ".join(map(str, dataclasses.astuple(case)[1:7]))
            dtype = str(case.dtype).removeprefix("torch.")
            figures = f"{ours:.3g} | {theirs:.3g} | {theirs / ours:.2f}"
            print(f"| {case.name} | {shape} | {dtype} | {case.mask} | {figures} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
