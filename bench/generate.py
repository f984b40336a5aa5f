"""Tokens per second of mlx-lm on a 4-bit Llama of 1.2 billion random weights: `wootz run` this."""

import statistics
import time

import mlx.core as mx
from mlx import nn
from mlx_lm.generate import generate_step
from mlx_lm.models import llama

SIZES = {"hidden_size": 2048, "intermediate_size": 8192, "vocab_size": 128256}
SIZES |= {"num_hidden_layers": 16, "num_attention_heads": 32, "num_key_value_heads": 8}
PROMPT, TOKENS = 256, 32


def arrivals(model: nn.Module, prompt: int, tokens: int) -> list[float]:
    """Seconds from the start to each token."""
    start = time.perf_counter()
    return [
        time.perf_counter() - start
        for _ in generate_step(mx.arange(prompt), model, max_tokens=tokens)
    ]


def main() -> None:
    model = llama.Model(llama.ModelArgs("llama", rms_norm_eps=1e-5, **SIZES))
    model.set_dtype(mx.bfloat16)
    nn.quantize(model)
    mx.eval(model.parameters())
    mx.reset_peak_memory()
    weights = mx.get_active_memory()
    prefill = statistics.median(arrivals(model, PROMPT, 1)[0] for _ in range(3))
    decodes = [arrivals(model, 2, TOKENS + 1) for _ in range(3)]
    decode = statistics.median(times[-1] - times[0] for times in decodes)
    print(f"prefill {PROMPT / prefill:.0f}, decode {TOKENS / decode:.1f} tokens/s")
    print(f"weights {weights / 1e6:.0f} MB, peak {mx.get_peak_memory() / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
