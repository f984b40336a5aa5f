"""The moves of a random program that run a product or a kernel family."""

import numpy as np
import scipy.linalg
import wootz.core as mx
from quantized import pack
from support import FLOATS, INTEGERS, put, wide


class Families:
    """Part of `programs.Program`."""

    def scan(self, x):
        if not x.shape:
            return None
        axis, reverse = int(self.rng.integers(len(x.shape))), bool(self.rng.integers(2))
        ufuncs = {"cummin": np.minimum, "cummax": np.maximum, "cumsum": np.add}
        ufuncs["cumprod"] = np.multiply
        names = ["cummin", "cummax"] + ["cumsum"] * 2 * self.sums_exactly(x)
        name = self.choose(names + ["cumprod"] * self.multiplies_exactly(x))
        turned = (axis,) * reverse
        source = x.theirs.astype(np.float64) if x.dtype in FLOATS else x.theirs
        theirs = np.flip(ufuncs[name].accumulate(np.flip(source, turned), axis), turned)
        return self.made(getattr(mx, name)(x.ours, axis, reverse=reverse), theirs)

    def sort(self, x):
        axis = int(self.rng.integers(len(x.shape))) if x.shape else None
        name = self.choose(["sort", "argsort"])
        return self.made(
            getattr(mx, name)(x.ours, axis), getattr(np, name)(x.theirs, axis, stable=True)
        )

    def scatter(self, x):
        if not x.shape or not x.theirs.size:
            return None
        axis = int(self.rng.integers(len(x.shape)))
        picks = self.rng.permutation(x.shape[axis])[: self.choose([1, 2, 9])]
        key, theirs = (*(slice(None),) * axis, picks), x.theirs.copy()
        update = self.leaf(theirs[key].shape, x.dtype)
        if self.rng.random() < 0.5:
            update = self.made(mx.flip(x.ours[key]), np.flip(theirs[key]))
        if self.rng.random() < 0.5:
            theirs[key] += update.theirs
            return self.made(x.ours.at[key].add(update.ours), theirs)
        ours = mx.array(x.ours)
        ours[key], theirs[key] = update.ours, update.theirs
        return self.made(ours, theirs)

    def reinterpret(self, x):
        if not x.shape or x.dtype not in INTEGERS:
            return None
        return self.made(x.ours.view(mx.uint8), np.ascontiguousarray(x.theirs).view(np.uint8))

    def product(self, x):
        if not x.shape or x.shape[-1] > 1000 or not self.sums_exactly(x, terms=8):
            return None
        dtype = x.dtype if x.dtype in [*FLOATS, "complex64"] else "float32"
        y = self.leaf((x.shape[-1], self.choose([1, 2, 3, 4, 5, 8, 17, 33, 64, 100])), dtype)
        return self.made(x.ours @ y.ours, x.theirs.astype(np.complex128) @ y.theirs)

    def family(self, x):
        """One of the moves that take a matrix of small whole numbers."""
        if not x.theirs.size or x.dtype == "complex64" or x.theirs.size > 5000:
            return None
        dtype = x.dtype if x.dtype in FLOATS else "float32"
        values = wide(x.theirs)
        if not np.all((values == np.round(values)) & (np.abs(values) <= 32)):
            return None
        shape = (-1, x.shape[-1] if x.shape else 1)
        x = self.made(x.ours.astype(getattr(mx, dtype)).reshape(shape), values.reshape(shape))
        moves = [self.masked, self.gathered, self.segmented, self.quantized, self.dequantized]
        moves += [self.convolve, self.attend, self.fourier, self.hadamard, self.solve]
        moves += [self.search, self.nonzero, self.block, self.top]
        return self.choose(moves)(x)

    def right_operand(self, x, *batch):
        return self.leaf((*batch, x.shape[1], self.choose([1, 3, 17, 33, 70])), x.dtype)

    def masked(self, x):
        y = self.right_operand(x)
        shapes = [(x.shape[0], y.shape[1]), x.shape, y.shape]
        masks = [self.leaf((-(-m // 32), -(-n // 32)), "bool_") for m, n in shapes]
        out, left, right = (
            mask.theirs.repeat(32, 0).repeat(32, 1)[:m, :n]
            for mask, (m, n) in zip(masks, shapes, strict=True)
        )
        ours = mx.block_masked_mm(x.ours, y.ours, 32, *(mask.ours for mask in masks))
        return self.made(ours, (wide(x.theirs) * left) @ (y.theirs * right) * out)

    def gathered(self, x):
        y, picks = self.right_operand(x, 2), self.rng.integers(0, 2, 3)
        ours = mx.gather_mm(x.ours, y.ours, rhs_indices=mx.array(picks))
        return self.made(ours, wide(x.theirs) @ y.theirs[picks])

    def segmented(self, x):
        y, ends = self.right_operand(x), np.sort(self.rng.integers(0, x.shape[1] + 1, (2, 2)))
        theirs = [wide(x.theirs)[:, first:last] @ y.theirs[first:last] for first, last in ends]
        return self.made(mx.segmented_mm(x.ours, y.ours, mx.array(ends)), np.stack(theirs))

    def codes(self, rows, columns, dtype):
        """The parts of a quantized matrix, its options, and its values."""
        bits = self.choose([2, 3, 4, 5])
        codes = self.rng.integers(0, 2**bits, (rows, columns))
        scales, biases = (self.leaf((rows, columns // 32), dtype) for _ in range(2))
        parts = put(pack(codes, bits), "uint32"), scales.ours, biases.ours
        values = codes * scales.theirs.repeat(32, 1) + biases.theirs.repeat(32, 1)
        return parts, {"group_size": 32, "bits": bits}, values

    def quantized(self, x):
        depth = x.shape[1]
        if x.dtype == "float64" or depth > 1000:
            return None
        transpose = depth % 32 == 0
        shape = (self.choose([1, 5, 33]), depth) if transpose else (depth, 64)
        parts, options, w = self.codes(*shape, x.dtype)
        ours = mx.quantized_matmul(x.ours, *parts, transpose=transpose, **options)
        return self.made(ours, wide(x.theirs) @ (w.T if transpose else w))

    def dequantized(self, x):
        if x.dtype == "float64":
            return None
        parts, options, w = self.codes(x.shape[0], 32, x.dtype)
        return self.made(mx.dequantize(*parts, **options) + x.ours[:, :1], w + x.theirs[:, :1])

    def convolve(self, x):
        taps, stride = (int(n) for n in self.rng.integers(1, 4, 2))
        w = self.leaf((self.choose([1, 3, 17]), taps, x.shape[1]), x.dtype)
        padded = np.pad(wide(x.theirs), [(taps - 1, taps - 1), (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, taps, 0)[::stride]
        ours = mx.conv1d(x.ours[None], w.ours, stride, taps - 1)[0]
        return self.made(ours, np.einsum("pct,otc->po", windows, wide(w.theirs)))

    def attend(self, x):
        """Each query sees one key."""
        if x.shape[1] > 128:
            return None
        picks = self.rng.integers(0, x.shape[0], self.choose([1, 3, 17]))
        q, keys = self.leaf((1, 1, len(picks), x.shape[1]), x.dtype), x.ours[None, None]
        mask = mx.array(picks)[:, None] == mx.arange(x.shape[0])
        ours = mx.fast.scaled_dot_product_attention(q.ours, keys, keys, scale=2**-7, mask=mask)
        return self.made(mx.round(ours[0, 0]), x.theirs[picks])

    def fourier(self, x):
        """Two transforms reverse a line."""
        axis = int(self.rng.integers(2))
        n = x.shape[axis]
        spectrum = mx.fft.rfft(x.ours, axis=axis).conj()
        ours = self.choose(
            [
                lambda: mx.fft.irfft(spectrum, n, axis),
                lambda: mx.fft.fft(mx.fft.fft(x.ours, axis=axis), axis=axis).real / n,
            ]
        )()
        return self.made(mx.round(ours), np.take(x.theirs, -np.arange(n), axis))

    def hadamard(self, x):
        n = min(1 << x.shape[1].bit_length() - 1, 256)
        theirs = wide(x.theirs[:, -n:]) @ scipy.linalg.hadamard(n)
        return self.made(mx.hadamard_transform(x.ours[:, -n:], 1), theirs)

    def solve(self, x):
        """The inverse of a difference is a running sum."""
        n = min(x.shape[0], 40)
        solver = self.choose([mx.linalg.solve, mx.linalg.solve_triangular])
        ours = solver(mx.eye(n) - mx.eye(n, k=-1), x.ours[:n].astype(mx.float32))
        return self.made(ours, wide(x.theirs[:n]).cumsum(0))

    def search(self, x):
        side = self.choose(["left", "right"])
        theirs = np.searchsorted(np.sort(x.theirs[0]), x.theirs, side)
        return self.made(mx.searchsorted(mx.sort(x.ours[0]), x.ours, side), theirs)

    def nonzero(self, x):
        return self.made(x.ours[x.ours > 0], x.theirs[x.theirs > 0])

    def block(self, x):
        """Moves a block between offsets that are in arrays."""
        size = [int(self.rng.integers(1, n + 1)) for n in x.shape]
        (a, b), (c, d) = starts = self.rng.integers(0, np.subtract(x.shape, size) + 1, (2, 2))
        theirs = x.theirs.copy()
        theirs[c : c + size[0], d : d + size[1]] = x.theirs[a : a + size[0], b : b + size[1]]
        block = mx.slice(x.ours, mx.array(starts[0]), (0, 1), size)
        return self.made(mx.slice_update(x.ours, block, mx.array(starts[1]), (0, 1)), theirs)

    def top(self, x):
        k = int(self.rng.integers(1, x.shape[1] + 1))
        picks = mx.argpartition(x.ours, k - 1)[:, k - 1 : k]
        ordered = np.sort(x.theirs)
        ours = mx.topk(x.ours, k) - mx.take_along_axis(x.ours, picks, 1)
        return self.made(ours, ordered[:, -k:] - ordered[:, k - 1 : k])
