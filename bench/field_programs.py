"""Array programs from several fields, each written once for NumPy, Wootz, PyTorch and JAX.

A program takes a `Dialect` and arrays. Its decorator says how to draw the inputs; `n` is 1 on the
CPU and 16 on the GPU.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Dialect:
    """A library's NumPy-like namespace, and the few things that the libraries spell differently."""

    xp: Any
    cast: Callable[[Any, str], Any]
    add_at: Callable[[Any, Any, Any], Any]
    amin: Callable[[Any, int], Any]
    logsumexp: Callable[[Any, int], Any]
    pad_edges: Callable[[Any, int], Any]
    sort: Callable[[Any], Any]


Program = Callable[..., Any]
Inputs = Callable[[np.random.Generator, int], list[Any]]
PROGRAMS: dict[str, tuple[Program, Inputs]] = {}


def program(inputs: Inputs) -> Callable[[Program], Program]:
    def register(function: Program) -> Program:
        PROGRAMS[function.__name__] = function, inputs
        return function

    return register


@program(lambda rng, n: [rng.gamma(2, size=(50_000 * n, 100))])
def column_moments(d: Dialect, x: Any) -> Any:
    """Statistics: the skewness, kurtosis and correlations of a table's columns."""
    z = x - x.mean(0)
    z = z / d.xp.sqrt((z * z).mean(0))
    return (z**3).mean(0), (z**4).mean(0) - 3, z.T @ z / len(z)


@program(lambda rng, n: [rng.normal(size=5001), rng.integers(0, 5001, (200 * n, 5001))])
def bootstrap_median(d: Dialect, sample: Any, picks: Any) -> Any:
    """Statistics: the medians of resamples, and their spread."""
    medians = d.sort(sample[picks])[:, picks.shape[1] // 2]
    return medians, d.xp.sqrt(((medians - medians.mean()) ** 2).mean())


@program(lambda rng, n: [rng.normal(size=20_000 * n), np.linspace(-4, 4, 1000)])
def kernel_density(d: Dialect, sample: Any, grid: Any) -> Any:
    """Statistics: a Gaussian estimate of a density."""
    return d.xp.exp(-0.5 * ((grid[:, None] - sample) / 0.2) ** 2).mean(1) / 0.5013


@program(
    lambda rng, n: [rng.normal(size=(16 * n, 160_000)), np.hanning(512), rng.random((257, 80))]
)
def mel_spectrogram(d: Dialect, audio: Any, window: Any, bands: Any) -> Any:
    """Signals: pre-emphasis, half-overlapping frames, power, and the logarithm of its bands."""
    hops = (audio[:, 256:] - 0.97 * audio[:, 255:-1]).reshape(len(audio), -1, 256)
    frames = d.xp.concatenate([hops[:, :-1], hops[:, 1:]], axis=-1) * window
    return d.xp.log(d.xp.abs(d.xp.fft.rfft(frames)) ** 2 @ bands + 1e-6)


@program(lambda rng, n: [rng.normal(size=(50, 32 * n, 48)), rng.normal(size=(48, 48))])
def hidden_markov(d: Dialect, emissions: Any, transitions: Any) -> Any:
    """Signals: the forward algorithm, in logarithms."""
    belief = emissions[0]
    for step in range(1, len(emissions)):
        belief = d.logsumexp(belief[:, :, None] + transitions, 1) + emissions[step]
    return d.logsumexp(belief, 1)


@program(lambda rng, n: [*rng.normal(size=(2, 2000 * round(n**0.75), 3))])
def gravity(d: Dialect, position: Any, velocity: Any) -> Any:
    """Simulation: one step of n bodies."""
    offsets = position[None] - position[:, None]
    squares = (offsets * offsets).sum(-1) + 0.01
    velocity = velocity + 1e-3 * (offsets / (squares * d.xp.sqrt(squares))[..., None]).sum(1)
    return position + 1e-3 * velocity, velocity


@program(lambda rng, n: [*rng.random((2, 1000 * round(n**0.5), 1000 * round(n**0.5)))])
def reaction_diffusion(d: Dialect, u: Any, v: Any) -> Any:
    """Simulation: five steps of the Gray-Scott model on a torus."""

    def laplacian(x: Any) -> Any:
        roll = d.xp.roll
        return roll(x, 1, 0) + roll(x, -1, 0) + roll(x, 1, 1) + roll(x, -1, 1) - 4 * x

    for _ in range(5):
        reacted = u * v * v
        u = u + 0.16 * laplacian(u) - reacted + 0.035 * (1 - u)
        v = v + 0.08 * laplacian(v) + reacted - 0.1 * v
    return u, v


@program(lambda rng, n: [rng.normal(size=(20_000 * n, 252))])
def asian_option(d: Dialect, shocks: Any) -> Any:
    """Simulation: the price of an option on a path's average, and of one with a barrier."""
    paths = 100 * d.xp.exp((1e-4 + 0.0126 * shocks).cumsum(1))
    payoff = d.xp.clip(paths.mean(1) - 100, 0, None)
    return payoff.mean(), d.xp.where(d.amin(paths, 1) > 90, payoff, 0).mean()


@program(lambda rng, n: [rng.integers(0, 256, (2 * n, 1080, 1920, 3), np.uint8)])
def edge_detector(d: Dialect, images: Any) -> Any:
    """Images: grey levels, a binomial blur, and the size of Sobel's gradient."""
    x = d.cast(images, "float32") / 255
    x = d.pad_edges(0.299 * x[..., 0] + 0.587 * x[..., 1] + 0.114 * x[..., 2], 2)
    x = 0.25 * (x[:, :-2] + 2 * x[:, 1:-1] + x[:, 2:])
    x = 0.25 * (x[:, :, :-2] + 2 * x[:, :, 1:-1] + x[:, :, 2:])
    across, down = x[:, :, 2:] - x[:, :, :-2], x[:, 2:] - x[:, :-2]
    across = across[:, :-2] + 2 * across[:, 1:-1] + across[:, 2:]
    down = down[:, :, :-2] + 2 * down[:, :, 1:-1] + down[:, :, 2:]
    return d.xp.sqrt(across * across + down * down)


def swirl(rng: np.random.Generator, n: int) -> list[Any]:
    side = 1000 * round(n**0.5)
    y, x = np.mgrid[:side, :side]
    moved = [y + 20 * np.sin(x / 70), x + 20 * np.cos(y / 50)]
    return [rng.random((side, side, 3)), *np.clip(moved, 0, side - 2)]


@program(swirl)
def bilinear_warp(d: Dialect, image: Any, y: Any, x: Any) -> Any:
    """Images: sampling between pixels."""
    top, left = d.cast(y, "int32"), d.cast(x, "int32")
    down, right = (y - top)[..., None], (x - left)[..., None]
    upper = image[top, left] * (1 - right) + image[top, left + 1] * right
    lower = image[top + 1, left] * (1 - right) + image[top + 1, left + 1] * right
    return upper * (1 - down) + lower * down


@program(lambda rng, n: [*rng.integers(0, 100_000 * n, (2, 1_000_000 * n)), np.ones(100_000 * n)])
def page_rank(d: Dialect, source: Any, target: Any, rank: Any) -> Any:
    """Graphs: five iterations over a list of edges."""
    zeros = d.xp.zeros_like(rank)
    degree = d.add_at(zeros, source, d.xp.ones_like(rank)[source])
    for _ in range(5):
        rank = 0.15 + 0.85 * d.add_at(zeros, target, (rank / degree)[source])
    return rank


@program(lambda rng, n: [rng.random((250 * round(n**0.5),) * 2)])
def shortest_paths(d: Dialect, distance: Any) -> Any:
    """Graphs: all pairs' distances within eight edges, by squaring in the min-plus algebra."""
    for _ in range(3):
        distance = d.xp.minimum(distance, d.amin(distance[:, :, None] + distance, 1))
    return distance
