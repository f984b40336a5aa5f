"""Activations, each as a function and as a layer. All of them fuse with their neighbours."""

import math
from collections.abc import Callable
from typing import ClassVar

import wootz.core as mx
from wootz._precision import largest, narrowed, widened
from wootz.nn.layers.base import Module


def sigmoid(x: mx.array) -> mx.array:
    """`1 / (1 + exp(-x))`."""
    return mx.sigmoid(x)


def tanh(x: mx.array) -> mx.array:
    """The hyperbolic tangent."""
    return mx.tanh(x)


def relu(x: mx.array) -> mx.array:
    """`max(x, 0)`."""
    return mx.maximum(x, 0)


def relu2(x: mx.array) -> mx.array:
    """`max(x, 0) ** 2`."""
    return mx.square(relu(x))


def relu6(x: mx.array) -> mx.array:
    """`x`, clipped to between 0 and 6."""
    return mx.minimum(relu(x), 6)


def leaky_relu(x: mx.array, negative_slope: float = 0.01) -> mx.array:
    """`x` where it is positive, else `negative_slope * x`."""
    return mx.where(x > 0, x, negative_slope * x)


def prelu(x: mx.array, alpha: mx.array) -> mx.array:
    """`leaky_relu` with slopes in an array."""
    return mx.where(x > 0, x, alpha * x)


def _exponential_below_zero(x: mx.array, height: float, width: float, scale: float) -> mx.array:
    w = widened(x)
    # The clamp keeps the unused side finite, where its gradient would be infinity times zero.
    return narrowed(scale * mx.where(w > 0, w, height * mx.expm1(mx.minimum(0, w) / width)), x)


def elu(x: mx.array, alpha: float = 1.0) -> mx.array:
    """`x` where it is positive, else `alpha * (exp(x) - 1)`."""
    return _exponential_below_zero(x, alpha, 1, 1)


def celu(x: mx.array, alpha: float = 1.0) -> mx.array:
    """`x` where it is positive, else `alpha * (exp(x / alpha) - 1)`."""
    return _exponential_below_zero(x, alpha, alpha, 1)


def selu(x: mx.array) -> mx.array:
    """The `elu`, scaled to keep a mean of 0 and a variance of 1 (Klambauer et al., 2017)."""
    return _exponential_below_zero(x, 1.6732632423543772, 1, 1.0507009873554805)


def silu(x: mx.array) -> mx.array:
    """`x * sigmoid(x)`, also called swish."""
    w = widened(x)
    return narrowed(w * mx.sigmoid(w), x)


def gelu(x: mx.array) -> mx.array:
    """`x` times the normal distribution function of `x`."""
    w = widened(x)
    return narrowed(w * (mx.erf(w * math.sqrt(0.5)) * 0.5 + 0.5), x)


def gelu_approx(x: mx.array) -> mx.array:
    """`x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)))`."""
    w, scale = widened(x), 2 * math.sqrt(2 / math.pi)
    # (1 + tanh(u)) / 2 is sigmoid(2 u), which is cheaper and loses nothing far below zero.
    return narrowed(w * mx.sigmoid((w * w * (0.044715 * scale) + scale) * w), x)


def gelu_fast_approx(x: mx.array) -> mx.array:
    """`x * sigmoid(1.702 * x)`."""
    w = widened(x)
    return narrowed(w * mx.sigmoid(1.702 * w), x)


def softplus(x: mx.array) -> mx.array:
    """`log(1 + exp(x))`."""
    return mx.logaddexp(x, 0)


def log_sigmoid(x: mx.array) -> mx.array:
    """`log(sigmoid(x))`."""
    return -softplus(-x)


def mish(x: mx.array) -> mx.array:
    """`x * tanh(softplus(x))`."""
    w = widened(x)
    return narrowed(w * mx.tanh(softplus(w)), x)


def softsign(x: mx.array) -> mx.array:
    """`x / (1 + abs(x))`."""
    w = widened(x)
    return narrowed(w / (1 + mx.abs(w)), x)


def hardswish(x: mx.array) -> mx.array:
    """`x * relu6(x + 3) / 6`."""
    w = widened(x)
    return narrowed(w * relu6(w + 3) / 6, x)


def hard_tanh(x: mx.array, min_val: float = -1.0, max_val: float = 1.0) -> mx.array:
    """`x`, clipped."""
    return mx.minimum(mx.maximum(x, min_val), max_val)


def hard_shrink(x: mx.array, lambd: float = 0.5) -> mx.array:
    """0 within `lambd` of zero, else `x`."""
    return mx.where(mx.abs(x) <= lambd, 0, x)


def softshrink(x: mx.array, lambd: float = 0.5) -> mx.array:
    """`x`, moved toward zero by `lambd` but not past it."""
    return mx.where(mx.abs(x) <= lambd, 0, x - mx.sign(x) * lambd)


def step(x: mx.array, threshold: float = 0.0) -> mx.array:
    """1 above the threshold, else 0."""
    return mx.where(x > threshold, 1, 0)


def glu(x: mx.array, axis: int = -1) -> mx.array:
    """The first half of an axis times the sigmoid of the second."""
    values, gates = mx.split(x, 2, axis)
    return values * mx.sigmoid(gates)


def softmax(x: mx.array, axis: int = -1) -> mx.array:
    """`exp(x)`, scaled to sum to 1 along an axis."""
    return mx.softmax(x, axis)


def softmin(x: mx.array, axis: int = -1) -> mx.array:
    """`softmax(-x)`."""
    return mx.softmax(-x, axis)


def log_softmax(x: mx.array, axis: int = -1) -> mx.array:
    """`log(softmax(x))`, without overflow."""
    w = widened(x)
    w = w - largest(w, axis)
    return narrowed(w - mx.log(mx.sum(mx.exp(w), axis, keepdims=True)), x)


class _Activation(Module):
    """A layer that calls a function with the attributes named in `_settings`."""

    _function: ClassVar[Callable[..., mx.array]]
    _settings: ClassVar[list[str]]

    def __init_subclass__(
        cls, of: Callable[..., mx.array] | None = None, settings: str = ""
    ) -> None:
        if of is not None:
            cls._function, cls._settings = of, settings.split()
            cls.__doc__ = cls.__doc__ or of.__doc__

    def __call__(self, x: mx.array) -> mx.array:
        return type(self)._function(x, *(getattr(self, name) for name in self._settings))


class Sigmoid(_Activation, of=sigmoid): ...


class Tanh(_Activation, of=tanh): ...


class ReLU(_Activation, of=relu): ...


class ReLU2(_Activation, of=relu2): ...


class ReLU6(_Activation, of=relu6): ...


class SELU(_Activation, of=selu): ...


class SiLU(_Activation, of=silu): ...


class Softplus(_Activation, of=softplus): ...


class LogSigmoid(_Activation, of=log_sigmoid): ...


class Mish(_Activation, of=mish): ...


class Softsign(_Activation, of=softsign): ...


class Hardswish(_Activation, of=hardswish): ...


class HardTanh(_Activation, of=hard_tanh): ...


class Softmax(_Activation, of=softmax): ...


class Softmin(_Activation, of=softmin): ...


class LogSoftmax(_Activation, of=log_softmax): ...


class LeakyReLU(_Activation, of=leaky_relu, settings="negative_slope"):
    def __init__(self, negative_slope: float = 0.01) -> None:
        super().__init__()
        self.negative_slope = negative_slope


class ELU(_Activation, of=elu, settings="alpha"):
    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self.alpha = alpha


class CELU(_Activation, of=celu, settings="alpha"):
    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self.alpha = alpha


class HardShrink(_Activation, of=hard_shrink, settings="lambd"):
    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd


class Softshrink(_Activation, of=softshrink, settings="lambd"):
    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd


class Step(_Activation, of=step, settings="threshold"):
    def __init__(self, threshold: float = 0.0) -> None:
        super().__init__()
        self.threshold = threshold


class GLU(_Activation, of=glu, settings="axis"):
    def __init__(self, axis: int = -1) -> None:
        super().__init__()
        self.axis = axis


class PReLU(_Activation, of=prelu, settings="weight"):
    """`leaky_relu` with a learned slope: one, or one for each feature."""

    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        super().__init__()
        self.weight = mx.full((num_parameters,), float(init))


_GELUS = {"none": gelu, "precise": gelu_approx, "tanh": gelu_approx, "fast": gelu_fast_approx}


class GELU(Module):
    """`gelu`, or with `approx`: "tanh" or "precise" for `gelu_approx`, "fast" for the fast one."""

    def __init__(self, approx: str = "none") -> None:
        super().__init__()
        if approx not in _GELUS:
            raise ValueError(f"GELU: approx must be one of {', '.join(_GELUS)}, got {approx!r}")
        self._approx = approx

    def __call__(self, x: mx.array) -> mx.array:
        return _GELUS[self._approx](x)
