"""Ways to tell a transformer where each token is."""

import math

import wootz.core as mx
from wootz.nn.layers.base import Module


class RoPE(Module):
    """Rotates pairs of the first `dims` features by angles that grow with position (Su et al.).

    With `traditional`, neighbours form the pairs; else features `dims / 2` apart do. `freqs`
    replaces the wavelengths that `base` gives. `partial_rotary_factor` is the share of the pairs
    that turn at all.
    """

    def __init__(
        self,
        dims: int,
        traditional: bool = False,
        base: float = 10000,
        scale: float = 1.0,
        freqs: mx.array | None = None,
        partial_rotary_factor: float | None = None,
    ) -> None:
        super().__init__()
        self.dims, self.traditional, self.base, self.scale = dims, traditional, base, scale
        if partial_rotary_factor is not None:
            pairs = mx.arange(dims // 2)
            every = base ** (pairs * (2 / dims)) if freqs is None else freqs
            freqs = mx.where(pairs < (int(dims * partial_rotary_factor) + 1) // 2, every, math.inf)
        self._freqs = freqs

    def _extra_repr(self) -> str:
        return f"{self.dims}, traditional={self.traditional}"

    def __call__(self, x: mx.array, offset: int | mx.array = 0) -> mx.array:
        return mx.fast.rope(
            x,
            self.dims,
            traditional=self.traditional,
            base=self.base if self._freqs is None else None,
            scale=self.scale,
            offset=offset,
            freqs=self._freqs,
        )


class SinusoidalPositionalEncoding(Module):
    """The sines and then the cosines of each position, at frequencies evenly spaced in log.

    With `full_turns`, the frequencies are in turns and not in radians.
    """

    def __init__(
        self,
        dims: int,
        min_freq: float = 0.0001,
        max_freq: float = 1,
        scale: float | None = None,
        cos_first: bool = False,
        full_turns: bool = False,
    ) -> None:
        super().__init__()
        logs = mx.linspace(math.log(max_freq), math.log(min_freq), dims // 2)
        self._sigmas = mx.exp(logs) * (2 * math.pi if full_turns else 1)
        self.scale = math.sqrt(2 / dims) if scale is None else scale
        self.cos_first = cos_first

    def __call__(self, x: mx.array) -> mx.array:
        angles = x[..., None] * self._sigmas
        waves = [mx.sin(angles), mx.cos(angles)]
        return mx.concatenate(waves[::-1] if self.cos_first else waves, -1) * self.scale


class ALiBi(Module):
    """Lowers attention scores in proportion to the distance of key from query (Press et al.)."""

    @staticmethod
    def create_alibi_slope(num_heads: int, dtype: mx.Dtype = mx.float32) -> mx.array:
        """Each head's slope, with shape (heads, 1, 1)."""
        # A geometric series for a power of two, and for the other heads, the terms in between.
        whole = 2 ** (num_heads.bit_length() - 1)
        steps = [*range(2, 2 * whole + 1, 2), *range(1, 2 * (num_heads - whole), 2)]
        return mx.array([[[2 ** (-4 * step / whole)]] for step in steps], dtype)

    @staticmethod
    def create_alibi_matrix(
        q_sequence_length: int,
        k_sequence_length: int,
        num_heads: int,
        offset: int = 0,
        dtype: mx.Dtype = mx.float32,
    ) -> mx.array:
        """The biases of queries `offset` to `q_sequence_length`, as (1, heads, queries, keys)."""
        distances = mx.arange(offset, q_sequence_length)[:, None] - mx.arange(k_sequence_length)
        return (-mx.abs(distances) * ALiBi.create_alibi_slope(num_heads))[None].astype(dtype)

    def __call__(
        self, attention_scores: mx.array, offset: int = 0, mask: mx.array | None = None
    ) -> mx.array:
        heads, queries, keys = attention_scores.shape[-3:]
        bias = self.create_alibi_matrix(
            queries + offset, keys, heads, offset, attention_scores.dtype
        )
        return attention_scores + (bias if mask is None else bias + mask)
