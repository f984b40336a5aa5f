"""Trains a small convolutional network on scikit-learn's handwritten digits.

pip install scikit-learn tqdm
python examples/digits.py
"""

import argparse
from functools import partial

import wootz.core as mx
from wootz import nn, optimizers

BATCH, HELD_OUT = 64, 360


class DigitsNet(nn.Module):
    def __init__(self, dropout: float = 0.25) -> None:
        super().__init__()
        self.conv1, self.norm1 = nn.Conv2d(1, 32, 3, padding=1, bias=False), nn.BatchNorm(32)
        self.conv2, self.norm2 = nn.Conv2d(32, 64, 3, padding=1, bias=False), nn.BatchNorm(64)
        self.pool, self.dropout = nn.MaxPool2d(2), nn.Dropout(dropout)
        self.head = nn.Linear(4 * 4 * 64, 10)

    def __call__(self, images: mx.array) -> mx.array:
        x = nn.relu(self.norm1(self.conv1(images)))
        x = self.pool(nn.relu(self.norm2(self.conv2(x))))
        return self.head(self.dropout(x.flatten(1)))


def main() -> None:
    from sklearn.datasets import load_digits
    from tqdm import trange

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    mx.random.seed(options.seed)

    digits = load_digits()
    order = mx.random.permutation(len(digits.target))
    images, labels = mx.array(digits.images / 16)[order, ..., None], mx.array(digits.target)[order]

    model = DigitsNet()
    optimizer = optimizers.AdamW(optimizers.cosine_decay(2e-3, options.steps), bias_correction=True)
    state = [model.state, optimizer.state, mx.random.state]

    def loss_of(picks: mx.array) -> mx.array:
        return nn.losses.cross_entropy(model(images[picks]), labels[picks], reduction="mean")

    @partial(mx.compile, inputs=state, outputs=state)
    def step() -> mx.array:
        picks = mx.random.randint(HELD_OUT, len(labels), (BATCH,))
        loss, gradients = nn.value_and_grad(model, loss_of)(picks)
        optimizer.update(model, gradients)
        return loss

    for _ in (bar := trange(options.steps)):
        loss = step()
        mx.eval(loss, state)
        bar.set_postfix(loss=f"{loss:.3f}", refresh=False)

    guesses = model.eval()(images[:HELD_OUT]).argmax(-1)
    print(f"held-out accuracy: {(guesses == labels[:HELD_OUT]).mean():.1%}")


if __name__ == "__main__":
    main()
