"""Trains a small transformer, byte by byte, on the help text that ships with Python.

pip install tqdm
python examples/language_model.py                  dense
python examples/language_model.py --density 0.5    with half of each perceptron's blocks
python examples/language_model.py --density 0.5 --prune-at 200
"""

import argparse
from collections.abc import Callable
from functools import partial
from pydoc_data.topics import topics

import wootz.core as mx
from wootz import nn, optimizers

BATCH, CONTEXT, BLOCK_SIZE = 16, 64, 32


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def __call__(self, x: mx.array) -> mx.array:
        q, k, v = (
            mx.unflatten(part, -1, (self.heads, -1)).swapaxes(1, 2)
            for part in self.qkv(self.norm1(x)).split(3, -1)
        )
        scale = q.shape[-1] ** -0.5
        heads = mx.fast.scaled_dot_product_attention(q, k, v, scale=scale, mask="causal")
        x = x + self.out(heads.swapaxes(1, 2).flatten(2))
        return x + self.down(nn.gelu_approx(self.up(self.norm2(x))))


class LanguageModel(nn.Module):
    """GPT-2's architecture."""

    def __init__(
        self,
        layers: int = 3,
        width: int = 128,
        heads: int = 4,
        context: int = CONTEXT,
        vocabulary: int = 256,
    ) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        self.blocks = [Block(width, heads) for _ in range(layers)]
        self.norm = nn.LayerNorm(width)

    def __call__(self, tokens: mx.array) -> mx.array:
        x = self.tokens(tokens) + self.positions.weight[: tokens.shape[1]]
        for block in self.blocks:
            x = block(x)
        return self.tokens.as_linear(self.norm(x))

    def prune(self, density: float) -> None:
        """Keeps the largest blocks of each perceptron's weights."""
        for block in self.blocks:
            block.up = nn.BlockSparseLinear.from_linear(block.up, BLOCK_SIZE, density)
            block.down = nn.BlockSparseLinear.from_linear(block.down, BLOCK_SIZE, density)


def loss_of(model: LanguageModel, text: mx.array, batch: int) -> mx.array:
    starts = mx.random.randint(0, len(text) - CONTEXT, (batch, 1))
    windows = text[starts + mx.arange(CONTEXT + 1)]
    return nn.losses.cross_entropy(model(windows[:, :-1]), windows[:, 1:], reduction="mean")


def trainer(model: LanguageModel, text: mx.array, steps: int) -> Callable[[], mx.array]:
    rates = [optimizers.linear_schedule(0, 4e-3, 20), optimizers.cosine_decay(4e-3, steps, 4e-4)]
    optimizer = optimizers.AdamW(optimizers.join_schedules(rates, [20]), bias_correction=True)
    state = [model.state, optimizer.state, mx.random.state]

    @partial(mx.compile, inputs=state, outputs=state)
    def update() -> mx.array:
        loss, gradients = nn.value_and_grad(model, loss_of)(model, text, BATCH)
        optimizer.update(model, optimizers.clip_grad_norm(gradients, 1.0)[0])
        return loss

    def step() -> mx.array:
        loss = update()
        mx.eval(loss, state)
        return loss

    return step


def continued(model: LanguageModel, prompt: str, length: int) -> str:
    tokens = list(prompt.encode())
    for _ in range(length):
        logits = model(mx.array([tokens[-CONTEXT:]]))[0, -1]
        tokens.append(mx.random.categorical(logits / 0.7).item())
    return bytes(tokens).decode(errors="replace")


def main() -> None:
    from tqdm import trange

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--density", type=float, default=1, help="the share of blocks to keep")
    parser.add_argument("--prune-at", type=int, default=0, help="the step at which to prune")
    options = parser.parse_args()
    mx.random.seed(0)

    text = mx.array(list(" ".join(" ".join(topics.values()).split()).encode()))
    training, held_out = text.split([len(text) * 19 // 20])
    model = LanguageModel()
    step = trainer(model, training, options.steps)
    for number in (bar := trange(options.steps)):
        if number == options.prune_at and options.density < 1:
            model.prune(options.density)
            # A new optimizer, whose momentum will not move the pruned weights off zero.
            step = trainer(model, training, options.steps - number)
        bar.set_postfix(loss=f"{step():.3f}", refresh=False)

    print(f"held-out loss: {loss_of(model, held_out, 8 * BATCH):.3f} nats per byte")
    print(continued(model, "The ", 200))


if __name__ == "__main__":
    main()
