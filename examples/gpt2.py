"""Generates text with GPT-2, written in plain array code that Wootz fuses by itself.

pip install huggingface_hub safetensors tokenizers
python examples/gpt2.py "The history of steel begins"
"""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import wootz.core as mx


class Gpt2:
    def __init__(self, weights: dict[str, Any], config: dict[str, Any]) -> None:
        self.weights = {
            name.removeprefix("transformer."): mx.array(values) for name, values in weights.items()
        }
        self.layers, self.heads = config["n_layer"], config["n_head"]
        self.epsilon = config["layer_norm_epsilon"]
        self.positions, self.width = self.weights["wpe.weight"].shape

    def new_cache(self, length: int) -> list[mx.array]:
        """Room for each layer's keys and values."""
        if length > self.positions:
            raise ValueError(f"this model reads at most {self.positions} tokens, not {length}")
        shape = 2, self.heads, length, self.width // self.heads
        return [mx.zeros(shape, self.weights["wpe.weight"].dtype) for _ in range(self.layers)]

    def norm(self, x: mx.array, name: str) -> mx.array:
        x = x - x.mean(-1, keepdims=True)
        x = x * mx.rsqrt((x * x).mean(-1, keepdims=True) + self.epsilon)
        return x * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def linear(self, x: mx.array, name: str) -> mx.array:
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def attention(self, x: mx.array, name: str, cache: mx.array, start: int) -> mx.array:
        end = start + len(x)
        parts = self.linear(x, f"{name}.c_attn").reshape(len(x), 3, self.heads, -1)
        parts = parts.transpose(1, 2, 0, 3)
        cache[:, :, start:end] = parts[1:]
        keys, values = cache[:, :, :end]
        scores = parts[0] @ keys.swapaxes(1, 2) * keys.shape[-1] ** -0.5
        scores = mx.where(mx.arange(end) <= mx.arange(start, end)[:, None], scores, -mx.inf)
        weights = mx.exp(scores - scores.max(-1, keepdims=True))
        mixed = weights / weights.sum(-1, keepdims=True) @ values
        return self.linear(mixed.swapaxes(0, 1).reshape(x.shape), f"{name}.c_proj")

    def mlp(self, x: mx.array, name: str) -> mx.array:
        x = self.linear(x, f"{name}.c_fc")
        x = 0.5 * x * (1 + mx.tanh((2 / mx.pi) ** 0.5 * (x + 0.044715 * x**3)))
        return self.linear(x, f"{name}.c_proj")

    def logits(self, tokens: mx.array, cache: list[mx.array], start: int = 0) -> mx.array:
        """For each of `tokens`, which follow the `start` tokens that are in the cache."""
        embeddings = self.weights["wte.weight"]
        x = embeddings[tokens] + self.weights["wpe.weight"][start : start + len(tokens)]
        for layer, past in enumerate(cache):
            name = f"h.{layer}"
            x = x + self.attention(self.norm(x, f"{name}.ln_1"), f"{name}.attn", past, start)
            x = x + self.mlp(self.norm(x, f"{name}.ln_2"), f"{name}.mlp")
        return self.norm(x, "ln_f") @ embeddings.T

    def generate(self, prompt: list[int], count: int) -> Iterator[int]:
        """The likeliest next token, `count` times over."""
        if not prompt:
            raise ValueError("the prompt is empty")
        cache = self.new_cache(len(prompt) + count)
        tokens, start = mx.array(prompt), 0
        for _ in range(count):
            following = self.logits(tokens, cache, start)[-1:].argmax(-1)
            tokens, start = following, start + len(tokens)
            yield following.item()


def distance_from_transformers(model: Gpt2, theirs: Any, tokens: list[int]) -> float:
    """How far the logits are from those of a `transformers` model, relative to their norm."""
    import torch

    with torch.no_grad():
        expected = theirs.eval()(torch.tensor([tokens])).logits[0]
    logits = model.logits(mx.array(tokens), model.new_cache(len(tokens)))
    return float((torch.from_dlpack(logits).cpu() - expected).norm() / expected.norm())


def main() -> None:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description="Generates text with GPT-2.")
    parser.add_argument("prompt", nargs="?", default="The history of steel begins")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--tokens", type=int, default=40)
    parser.add_argument("--check", action="store_true", help="compare with transformers")
    options = parser.parse_args()

    config = json.loads(Path(hf_hub_download(options.model, "config.json")).read_text())
    model = Gpt2(load_file(hf_hub_download(options.model, "model.safetensors")), config)
    tokenizer = Tokenizer.from_file(hf_hub_download(options.model, "tokenizer.json"))
    prompt = tokenizer.encode(options.prompt).ids
    start = time.perf_counter()
    try:
        tokens = prompt + list(model.generate(prompt, options.tokens))
    except ValueError as error:
        parser.error(str(error))
    print(tokenizer.decode(tokens))
    print(f"\n{options.tokens / (time.perf_counter() - start):.0f} tokens per second")
    if options.check:
        from transformers import GPT2LMHeadModel

        theirs = GPT2LMHeadModel.from_pretrained(options.model)
        print(
            f"distance from transformers: {distance_from_transformers(model, theirs, tokens):.1e}"
        )


if __name__ == "__main__":
    main()
