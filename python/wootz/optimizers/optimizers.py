"""The update rules. `learning_rate` is a number, or a function of the step.

State has the dtype of its parameter. Each update is computed in float32 or wider, as one kernel.
"""

from collections.abc import Sequence
from typing import ClassVar

import wootz.core as mx
from wootz._precision import widened
from wootz.optimizers.base import Optimizer, Rate, State


def _require_not_negative(optimizer: Optimizer, **values: float) -> None:
    for name, value in values.items():
        if value < 0:
            raise ValueError(f"{type(optimizer).__name__}: {name} cannot be negative, got {value}")


def _blend(average: mx.array, new: mx.array, decay: float | mx.array) -> mx.array:
    return decay * average + (1 - decay) * new


class _Rule(Optimizer):
    """An optimizer whose `_updated` sees only wide arrays. `_slots` names its state."""

    _slots: ClassVar[tuple[str, ...]] = ("v",)

    def __init__(self, learning_rate: Rate | None) -> None:
        super().__init__()
        if learning_rate is not None:
            self._maybe_schedule("learning_rate", learning_rate)

    def init_single(self, parameter: mx.array, state: State) -> None:
        state.update({name: mx.zeros_like(parameter) for name in self._slots})

    def apply_single(self, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        wide = {name: widened(x) if isinstance(x, mx.array) else x for name, x in state.items()}
        before = dict(wide)
        result = self._updated(widened(gradient), widened(parameter), wide)
        for name, x in wide.items():
            if x is not before[name]:
                state[name] = x.astype(state[name].dtype)
        return result.astype(parameter.dtype)

    def _updated(self, g: mx.array, p: mx.array, state: State) -> mx.array:
        raise NotImplementedError

    def _decayed(self, p: mx.array, weight_decay: float) -> mx.array:
        """Weight decay apart from the gradient (Loshchilov and Hutter, 2019)."""
        return p * (1 - self.learning_rate * weight_decay) if weight_decay else p


class SGD(_Rule):
    """`v = momentum * v + (1 - dampening) * g`, and a step along `v`."""

    def __init__(
        self,
        learning_rate: Rate,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        dampening: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(learning_rate)
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError(
                f"SGD: nesterov needs momentum and no dampening, got {momentum} and {dampening}"
            )
        self.momentum, self.weight_decay = momentum, weight_decay
        self.dampening, self.nesterov = dampening, nesterov

    def _updated(self, g: mx.array, p: mx.array, state: State) -> mx.array:
        if self.weight_decay:
            g = g + self.weight_decay * p
        if self.momentum > 0:
            damped = (1 - self.dampening) * g if self.dampening else g
            v = state["v"] = self.momentum * state["v"] + damped
            g = g + self.momentum * v if self.nesterov else v
        return p - self.learning_rate * g


class RMSprop(_Rule):
    """Divides the gradient by a moving root mean square of it (Tieleman and Hinton, 2012)."""

    def __init__(self, learning_rate: Rate, alpha: float = 0.99, eps: float = 1e-8) -> None:
        super().__init__(learning_rate)
        _require_not_negative(self, alpha=alpha, eps=eps)
        self.alpha, self.eps = alpha, eps

    def _updated(self, g: mx.array, p: mx.array, state: State) -> mx.array:
        v = state["v"] = _blend(state["v"], g * g, self.alpha)
        return p - self.learning_rate * g / (mx.sqrt(v) + self.eps)


class Adagrad(_Rule):
    """Divides the gradient by the root of the sum of its squares so far (Duchi et al., 2011)."""

    def __init__(self, learning_rate: Rate, eps: float = 1e-8) -> None:
        super().__init__(learning_rate)
        _require_not_negative(self, eps=eps)
        self.eps = eps

    def _updated(self, g: mx.array, p: mx.array, state: State) -> mx.array:
        v = state["v"] = state["v"] + g * g
        return p - self.learning_rate * g / (mx.sqrt(v) + self.eps)


class AdaDelta(_Rule):
    """Scales the gradient by the size of recent steps over that of recent gradients (Zeiler)."""

    _slots = "v", "u"

    def __init__(self, learning_rate: Rate, rho: float = 0.9, eps: float = 1e-6) -> None:
        super().__init__(learning_rate)
        _require_not_negative(self, rho=rho, eps=eps)
        self.rho, self.eps = rho, eps

    def _updated(self, g: mx.array, p: mx.array, state: State) -> mx.array:
        v = state["v"] = _blend(state["v"], g * g, self.rho)
        change = g * mx.sqrt((state["u"] + self.eps) / (v + self.eps))
        state["u"] = _blend(state["u"], change * change, self.rho)
        return p - self.learning_rate * change


class Adam(_Rule):
    """Kingma and Ba's rule (2015). Its correction of the early averages is off unless asked for."""

    _slots = "m", "v"

    def __init__(
        self,
        learning_rate: Rate,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        bias_correction: bool = False,
    ) -> None:
        super().__init__(learning_rate)
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"{type(self).__name__}: expected two betas in [0, 1), got {betas}")
        _require_not_negative(self, eps=eps)
        self.betas, self.eps, self.bias_correction = betas, eps, bias_correction
        self._corrected: tuple[mx.array, list[mx.array]] | None = None

    def _corrections(self) -> list[mx.array]:
        """The factors for `m` and for `sqrt(v)`, made once in each step for all parameters."""
        if self._corrected is None or self._corrected[0] is not self.step:
            first, second = (1 - beta ** self.step.astype(mx.float64) for beta in self.betas)
            factors = [x.astype(mx.float32) for x in (1 / first, mx.rsqrt(second))]
            self._corrected = self.step, factors
        return self._corrected[1]

    def _updated(self, g: mx.array, p: mx.array, state: State) -> mx.array:
        m = state["m"] = _blend(state["m"], g, self.betas[0])
        v = state["v"] = _blend(state["v"], g * g, self.betas[1])
        size = mx.sqrt(v)
        if self.bias_correction:
            for_m, for_size = self._corrections()
            m, size = m * for_m, size * for_size
        return p - m / (size + self.eps) * self.learning_rate


class AdamW(Adam):
    """`Adam`, with weight decay apart from the gradient."""

    def __init__(
        self,
        learning_rate: Rate,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        bias_correction: bool = False,
    ) -> None:
        super().__init__(learning_rate, betas, eps, bias_correction)
        self.weight_decay = weight_decay

    def _updated(self, g: mx.array, p: mx.array, state: State) -> mx.array:
        return super()._updated(g, self._decayed(p, self.weight_decay), state)


class Adamax(Adam):
    """`Adam` with a decaying maximum of the gradient's size in place of its root mean square."""

    def __init__(
        self, learning_rate: Rate, betas: Sequence[float] = (0.9, 0.999), eps: float = 1e-8
    ) -> None:
        super().__init__(learning_rate, betas, eps)

    def _updated(self, g: mx.array, p: mx.array, state: State) -> mx.array:
        m = state["m"] = _blend(state["m"], g, self.betas[0])
        v = state["v"] = mx.maximum(self.betas[1] * state["v"], mx.abs(g))
        return p - m / (v + self.eps) * self.learning_rate


class Lion(_Rule):
    """Steps by the sign of a blend of the gradient and its average (Chen et al., 2023)."""

    _slots = ("m",)

    def __init__(
        self, learning_rate: Rate, betas: Sequence[float] = (0.9, 0.99), weight_decay: float = 0.0
    ) -> None:
        super().__init__(learning_rate)
        self.betas, self.weight_decay = betas, weight_decay

    def _updated(self, g: mx.array, p: mx.array, state: State) -> mx.array:
        direction = mx.sign(_blend(state["m"], g, self.betas[0]))
        state["m"] = _blend(state["m"], g, self.betas[1])
        return self._decayed(p, self.weight_decay) - self.learning_rate * direction


def _rms(x: mx.array) -> mx.array:
    return mx.sqrt(mx.mean(x * x))


class Adafactor(_Rule):
    """Keeps a matrix's squared gradients as row and column means (Shazeer and Stern, 2018).

    With `relative_step` it chooses its own rate. With `scale_parameter` that is relative to the
    parameter's root mean square, or to `eps[1]` if that is larger.
    """

    def __init__(
        self,
        learning_rate: Rate | None = None,
        eps: tuple[float, float] = (1e-30, 1e-3),
        clip_threshold: float = 1.0,
        decay_rate: float = -0.8,
        beta_1: float | None = None,
        weight_decay: float = 0.0,
        scale_parameter: bool = True,
        relative_step: bool = True,
        warmup_init: bool = False,
    ) -> None:
        super().__init__(learning_rate)
        if learning_rate is None and not relative_step:
            raise ValueError("Adafactor: without relative_step, it needs a learning_rate")
        self.eps, self.clip_threshold, self.decay_rate = eps, clip_threshold, decay_rate
        self.beta_1, self.weight_decay, self.scale_parameter = beta_1, weight_decay, scale_parameter
        self.relative_step, self.warmup_init = relative_step, warmup_init

    def init_single(self, parameter: mx.array, state: State) -> None:
        shape = parameter.shape
        shapes = {"exp_avg_sq": shape}
        if parameter.ndim >= 2:
            shapes = {"exp_avg_sq_row": shape[:-1], "exp_avg_sq_col": shape[:-2] + shape[-1:]}
        if self.beta_1 is not None:
            shapes["exp_avg"] = shape
        state.update({name: mx.zeros(each, parameter.dtype) for name, each in shapes.items()})

    def _rate(self, p: mx.array, step: mx.array) -> mx.array:
        if self.relative_step:
            rate = mx.minimum(1e-6 * step if self.warmup_init else 1e-2, mx.rsqrt(step))
        else:
            rate = self.learning_rate
        return rate * mx.maximum(_rms(p), self.eps[1]) if self.scale_parameter else rate

    def _updated(self, g: mx.array, p: mx.array, state: State) -> mx.array:
        step = self.step.astype(mx.float32)
        squares, decay = g * g + self.eps[0], 1 - step**self.decay_rate
        if g.ndim >= 2:
            rows = _blend(state["exp_avg_sq_row"], mx.mean(squares, -1), decay)
            columns = _blend(state["exp_avg_sq_col"], mx.mean(squares, -2), decay)
            state["exp_avg_sq_row"], state["exp_avg_sq_col"] = rows, columns
            shares = rows / mx.mean(rows, -1, keepdims=True)
            change = g * mx.rsqrt(shares)[..., None] * mx.rsqrt(columns)[..., None, :]
        else:
            state["exp_avg_sq"] = _blend(state["exp_avg_sq"], squares, decay)
            change = g * mx.rsqrt(state["exp_avg_sq"])
        rate = self._rate(p, step)
        change = change * (rate / mx.maximum(_rms(change) / self.clip_threshold, 1))
        if self.beta_1 is not None:
            change = state["exp_avg"] = _blend(state["exp_avg"], change, self.beta_1)
        return p * (1 - rate * self.weight_decay) - change


class Muon(_Rule):
    """Momentum whose matrices are made nearly orthogonal (Jordan et al., 2024).

    Axes after the first count as one. Embeddings, output layers and vectors do better with `AdamW`:
    see `MultiOptimizer`.
    """

    def __init__(
        self,
        learning_rate: Rate,
        momentum: float = 0.95,
        weight_decay: float = 0.01,
        nesterov: bool = True,
        ns_steps: int = 5,
    ) -> None:
        super().__init__(learning_rate)
        self.momentum, self.weight_decay = momentum, weight_decay
        self.nesterov, self.ns_steps = nesterov, ns_steps

    def _orthogonalized(self, x: mx.array) -> mx.array:
        if x.shape[0] > x.shape[1]:
            return self._orthogonalized(x.T).T
        x = x / (mx.sqrt(mx.sum(x * x)) + 1e-7)
        # The authors' quintic, which raises small singular values as fast as it can.
        for _ in range(self.ns_steps):
            gram = x @ x.T
            x = mx.addmm(x, mx.addmm(gram, gram, gram, 2.0315, -4.7750), x, 1, 3.4445)
        return x

    def _updated(self, g: mx.array, p: mx.array, state: State) -> mx.array:
        if self.weight_decay:
            g = g + self.weight_decay * p
        v = state["v"] = _blend(state["v"], g, self.momentum)
        change = _blend(v, g, self.momentum) if self.nesterov else v
        if change.ndim >= 2:
            matrix = mx.flatten(change, 1)
            gain = max(1, matrix.shape[0] / matrix.shape[1]) ** 0.5
            change = mx.reshape(self._orthogonalized(matrix) * gain, change.shape)
        return p - self.learning_rate * change
