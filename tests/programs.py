"""Seeded random array programs, built side by side in Wootz and NumPy.

Every value is kept a small multiple of a power of two, comes from an exactly rounded op, or is
rounded to the whole number that it should be. So the two must agree to the bit, whatever the order
of a sum.
"""

import dataclasses
import math

import numpy as np
import wootz.core as mx
from program_families import Families
from support import DTYPES, FLOATS, INTEGERS, UNSIGNED, put, rounded

LENGTHS = [1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 12, 16, 17, 33, 64, 100, 129, 257, 1000, 4100]
MOST_ELEMENTS = 200_000


@dataclasses.dataclass
class Value:
    ours: mx.array
    theirs: np.ndarray

    @property
    def dtype(self):
        return self.ours.dtype.name

    @property
    def shape(self):
        return self.theirs.shape


class Program(Families):
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.dtypes = [self.choose(DTYPES), self.choose(DTYPES), "float32", "float32"]
        self.values = [self.leaf(self.random_shape())]
        moves = [self.unary, self.binary, self.binary, self.binary, self.select, self.cast]
        moves += [self.view, self.view, self.reduce, self.centre, self.centre, self.stencil]
        moves += [self.concatenate, self.assign, self.take, self.product]
        moves += [self.scan, self.sort, self.scatter, self.pad, self.reinterpret, self.roll]
        moves += [self.family] * 5
        for _ in range(self.rng.integers(1, 14)):
            made = self.choose(moves)(self.pick())
            if made is not None and made.theirs.size <= MOST_ELEMENTS:
                self.values.append(made)
        self.outputs = [self.values[-1]] + [self.pick() for _ in range(self.rng.integers(3))]
        self.held = [self.pick() for _ in range(self.rng.integers(3))]
        del self.values

    def choose(self, options):
        return options[self.rng.integers(len(options))]

    def pick(self):
        return self.values[-min(self.rng.geometric(0.5), len(self.values))]

    def random_shape(self):
        shape = [self.choose(LENGTHS) for _ in range(self.choose([0, 1, 2, 2, 2, 3, 3, 4, 5]))]
        while math.prod(shape) > MOST_ELEMENTS // 4:
            shape[self.rng.integers(len(shape))] = self.choose(LENGTHS[:8])
        if shape and self.rng.random() < 0.03:
            shape[self.rng.integers(len(shape))] = 0
        return tuple(shape)

    def leaf(self, shape, dtype=None):
        dtype = dtype or self.choose(self.dtypes)
        if self.rng.random() < 0.1:
            counter = mx.arange(math.prod(shape)).reshape(shape) % 5
            theirs = np.arange(math.prod(shape)).reshape(shape) % 5
            return self.made(counter.astype(getattr(mx, dtype)), theirs)
        # An evaluated view, in a random layout.
        order = self.rng.permutation(len(shape)) if self.rng.random() < 0.3 else range(len(shape))
        steps = [self.choose([1] * 8 + [2, -1]) for _ in shape]
        stored = [shape[axis] * abs(steps[axis]) for axis in order]
        values = self.rng.integers(0 if dtype in ["bool_", *UNSIGNED] else -4, 5, stored)
        if dtype == "complex64":
            values = values + 1j * self.rng.integers(-4, 5, stored)
        values = rounded(values, dtype)
        back, key = [int(i) for i in np.argsort(order)], tuple(slice(None, None, s) for s in steps)
        ours = mx.transpose(put(values, dtype), back)[key]
        mx.eval(ours)
        return Value(ours, np.asarray(values.transpose(back)[key]))

    def partner(self, value):
        """A value that broadcasts with `value`."""
        for other in (self.pick(), self.pick()):
            pairs = zip(other.shape[::-1], value.shape[::-1], strict=False)
            sizes = other.theirs.size * value.theirs.size
            if all(a == b or (1 in (a, b) and sizes < MOST_ELEMENTS) for a, b in pairs):
                return other
        shape = [n if self.rng.random() < 0.7 else 1 for n in value.shape]
        return self.leaf(tuple(shape[self.rng.integers(len(shape) + 1) // 2 :]))

    @staticmethod
    def made(ours, theirs):
        return Value(ours, rounded(theirs, ours.dtype.name))

    @staticmethod
    def sums_exactly(value, terms=1):
        x = value.theirs.astype(np.complex128)
        return bool(np.all(x == np.round(x)) and np.abs(x).sum() * terms < 2**24)

    @staticmethod
    def multiplies_exactly(value):
        x = np.abs(value.theirs.astype(np.complex128))
        return Program.sums_exactly(value) and bool(np.log2(x[x > 0]).sum() < 15)

    def unary(self, x):
        names = ["abs", "sign", "floor", "ceil"] if x.dtype != "complex64" else ["conj", "imag"]
        names += ["negative"] * (x.dtype != "bool_") + ["sqrt"] * (x.dtype in FLOATS)
        name = self.choose(names)
        keeps = x.dtype == "bool_" or (x.dtype in INTEGERS and name in ("floor", "ceil"))
        return self.made(
            getattr(mx, name)(x.ours), x.theirs if keeps else getattr(np, name)(x.theirs)
        )

    def binary(self, x):
        if self.rng.random() < 0.25 and x.dtype != "bool_":
            number = int(self.rng.integers(1, 4))
            return self.made(
                number - x.ours * number,
                rounded(number, x.dtype) - rounded(x.theirs * number, x.dtype),
            )
        y = self.partner(x)
        x, y = (x, y) if self.rng.random() < 0.5 else (y, x)
        dtype = mx.result_type(x.ours, y.ours).name
        names = ["add", "equal"] + ["subtract"] * (dtype != "bool_")
        if dtype != "complex64":
            names += ["multiply", "maximum", "minimum", "less", "greater_equal"]
        if dtype in INTEGERS:
            names += ["floor_divide", "remainder", *(f"bitwise_{n}" for n in ["and", "or", "xor"])]
        names += ["divide"] * (dtype in FLOATS and bool(y.theirs.all()))
        name = self.choose(names)
        theirs = getattr(np, name)(rounded(x.theirs, dtype), rounded(y.theirs, dtype))
        return self.made(getattr(mx, name)(x.ours, y.ours), theirs)

    def select(self, x):
        condition, y = self.leaf(x.shape, "bool_"), self.partner(x)
        ours = mx.where(condition.ours, x.ours, y.ours)
        operands = (rounded(each.theirs, ours.dtype.name) for each in (x, y))
        return self.made(ours, np.where(condition.theirs, *operands))

    def cast(self, x):
        dtype = self.choose(DTYPES)
        small = np.all((x.theirs.real >= 0) & (x.theirs.real < 100))
        if dtype in INTEGERS and x.dtype not in INTEGERS and not small:
            return None
        return self.made(x.ours.astype(getattr(mx, dtype)), x.theirs)

    def random_key(self, shape):
        key = []
        for n in shape:
            first, last = sorted(int(i) for i in self.rng.integers(0, n + 1, 2))
            ends = [slice(None), slice(None), slice(first, last + 1), slice(1, None)]
            ends += [slice(None, None, -1), slice(first, None, 2), slice(last, None, -3)]
            key.append(self.choose(ends + [first - n] * (first < n)))
        return tuple(key)

    def view(self, x):
        how = self.rng.integers(5)
        if how == 0:
            order = [int(i) for i in self.rng.permutation(len(x.shape))]
            return self.made(mx.transpose(x.ours, order), x.theirs.transpose(order))
        if how == 1 and x.theirs.size:
            shape, rest = [], x.theirs.size
            for _ in range(self.rng.integers(3)):
                shape.append(self.choose([n for n in range(1, 130) if rest % n == 0]))
                rest //= shape[-1]
            shape.insert(self.rng.integers(len(shape) + 1), -1)
            return self.made(x.ours.reshape(shape), x.theirs.reshape(shape))
        if how == 2:
            shape = [self.choose(LENGTHS[:12]) if n == 1 else n for n in (1, *x.shape)]
            return self.made(mx.broadcast_to(x.ours, shape), np.broadcast_to(x.theirs, shape))
        if how == 3:
            return self.made(mx.contiguous(x.ours), x.theirs)
        key = self.random_key(x.shape)
        return self.made(x.ours[key], x.theirs[key])

    def reduce(self, x, keepdims=None):
        rank = len(x.shape)
        axes = tuple(
            axis for axis in range(rank) if self.rng.random() < 0.3 + 0.4 * (axis == rank - 1)
        )
        names = ["any", "all"] + ["sum"] * 3 * self.sums_exactly(x)
        names += ["prod"] * self.multiplies_exactly(x)
        names += ["min", "max", "argmin", "argmax"] * bool(x.theirs.size)
        name = self.choose(names)
        if name.startswith("arg"):
            axes = axes[0] if axes else None
        keepdims = self.rng.random() < 0.5 if keepdims is None else keepdims
        source = x.theirs.astype(np.float64) if x.dtype in FLOATS else x.theirs
        theirs = getattr(np, name)(source, axis=axes, keepdims=keepdims)
        return self.made(getattr(mx, name)(x.ours, axes, keepdims), theirs)

    def centre(self, x):
        centre = self.reduce(x, keepdims=True)
        if x.dtype == "bool_":
            return self.made(x.ours == centre.ours, x.theirs == centre.theirs)
        ours = x.ours - centre.ours
        return self.made(
            ours, rounded(x.theirs, ours.dtype.name) - rounded(centre.theirs, ours.dtype.name)
        )

    def stencil(self, x):
        if not x.shape:
            return None
        before = (slice(None),) * self.rng.integers(len(x.shape))
        low, high = (*before, slice(None, -1)), (*before, slice(1, None))
        return self.made(x.ours[low] + x.ours[high], x.theirs[low] + x.theirs[high])

    def concatenate(self, x):
        if not x.shape:
            return None
        axis = int(self.rng.integers(len(x.shape)))
        parts = [x] + [y for y in (self.pick(), x, self.leaf(x.shape)) if y.shape == x.shape]
        ours = mx.concatenate([part.ours for part in parts], axis)
        return self.made(
            ours, np.concatenate([rounded(p.theirs, ours.dtype.name) for p in parts], axis)
        )

    def assign(self, x):
        key, ours, theirs = self.random_key(x.shape), mx.array(x.ours), x.theirs.copy()
        if self.rng.random() < 0.5:
            update = self.leaf(theirs[key].shape, x.dtype)
        else:
            update = self.made(
                mx.flip(x.ours[key] + x.ours[key]), np.flip(theirs[key] + theirs[key])
            )
        ours[key], theirs[key] = update.ours, update.theirs
        return self.made(ours, theirs)

    def take(self, x):
        if not x.shape or not x.theirs.size:
            return None
        axis = int(self.rng.integers(len(x.shape)))
        indices = self.rng.integers(-x.shape[axis], x.shape[axis], self.choose([(), (5,), (2, 3)]))
        return self.made(mx.take(x.ours, mx.array(indices), axis), np.take(x.theirs, indices, axis))

    def pad(self, x):
        if not x.shape or not x.theirs.size:
            return None
        widths = self.rng.integers(0, 3, (len(x.shape), 2)).tolist()
        mode = self.choose(["constant", "edge", "reflect"])
        return self.made(mx.pad(x.ours, widths, mode), np.pad(x.theirs, widths, mode))

    def roll(self, x):
        shift = int(self.rng.integers(-5, 6))
        axis = int(self.rng.integers(len(x.shape))) if x.shape else None
        return self.made(mx.roll(x.ours, shift, axis), np.roll(x.theirs, shift, axis))
