"""Losses. `reduction` is "none" for one value per example or element, or "mean" or "sum".

They are computed in float32 or wider, and given in the dtype of their inputs.
"""

import math
from typing import Literal

import wootz.core as mx
from wootz._precision import largest, narrowed, widened

Reduction = Literal["none", "mean", "sum"]


def _floats(x: mx.array) -> mx.array:
    """Differences of integers could wrap."""
    return widened(x) if mx.issubdtype(x.dtype, mx.inexact) else x.astype(mx.float32)


def _reduced(loss: mx.array, reduction: Reduction, *inputs: mx.array) -> mx.array:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"reduction must be 'none', 'mean' or 'sum', got {reduction!r}")
    total = loss if reduction == "none" else mx.mean(loss) if reduction == "mean" else mx.sum(loss)
    floats = [x for x in inputs if mx.issubdtype(x.dtype, mx.floating)]
    return narrowed(total, floats[0]) if len({x.dtype for x in floats}) == 1 else total


def _require_shape(name: str, role: str, x: mx.array, shape: tuple[int, ...]) -> None:
    if x.shape != shape:
        raise ValueError(f"{name}: expected {role} of shape {shape}, got {x.shape}")


def _weighted(name: str, loss: mx.array, weights: mx.array | None) -> mx.array:
    if weights is None:
        return loss
    _require_shape(name, "weights", weights, loss.shape)
    return loss * weights


def _errors(name: str, predictions: mx.array, targets: mx.array) -> mx.array:
    # Broadcasting (n, 1) against (n,) is the usual way to train on nonsense without noticing.
    _require_shape(name, "targets", targets, predictions.shape)
    return _floats(predictions) - targets


def _one_hot_vjp(
    primals: tuple[mx.array, mx.array], cotangent: mx.array, _: mx.array
) -> tuple[mx.array, None]:
    scores, classes = primals
    count = scores.shape[-1]
    chosen = mx.arange(count) == (classes.astype(mx.int32) % count)[..., None]
    return mx.where(chosen, cotangent[..., None], 0), None


def _pick(name: str, stored: mx.array, wide: mx.array, classes: mx.array, axis: int) -> mx.array:
    """Each class's score. It is read from `stored`, so that `wide` need never be in memory.

    The gradient is a comparison, which fuses with the rest of that of `wide`; a scatter would not.
    """
    stored, wide = mx.moveaxis(stored, axis, -1), mx.moveaxis(wide, axis, -1)
    _require_shape(name, "targets", classes, stored.shape[:-1])
    picked = _floats(mx.take_along_axis(stored, classes[..., None], -1)[..., 0])
    pick = mx.custom_function(lambda _scores, _classes: picked)
    pick.vjp(_one_hot_vjp)
    scores: mx.array = pick(wide, classes)
    return scores


def cross_entropy(
    logits: mx.array,
    targets: mx.array,
    weights: mx.array | None = None,
    axis: int = -1,
    label_smoothing: float = 0.0,
    reduction: Reduction = "none",
) -> mx.array:
    """Of `softmax(logits)`, for targets that are classes, or probabilities like the logits."""
    if not 0 <= label_smoothing < 1:
        raise ValueError(f"cross_entropy: label_smoothing must be in [0, 1), got {label_smoothing}")
    scores = _floats(logits)
    top = largest(scores, axis)
    if targets.ndim == logits.ndim:
        _require_shape("cross_entropy", "targets", targets, logits.shape)
        # A class that cannot occur costs nothing, even at a logit of minus infinity.
        right = mx.sum(mx.where((targets == 0) & mx.isinf(scores), 0, scores - top) * targets, axis)
    else:
        right = _pick("cross_entropy", logits, scores, targets, axis) - mx.squeeze(top, axis)
    if label_smoothing:
        right = (1 - label_smoothing) * right + label_smoothing * mx.mean(scores - top, axis)
    loss = mx.log(mx.sum(mx.exp(scores - top), axis)) - right
    return _reduced(_weighted("cross_entropy", loss, weights), reduction, logits, targets)


def nll_loss(
    inputs: mx.array, targets: mx.array, axis: int = -1, reduction: Reduction = "none"
) -> mx.array:
    """Minus the log-probability that `inputs` gives each target class."""
    return _reduced(-_pick("nll_loss", inputs, _floats(inputs), targets, axis), reduction, inputs)


def binary_cross_entropy(
    inputs: mx.array,
    targets: mx.array,
    weights: mx.array | None = None,
    with_logits: bool = True,
    reduction: Reduction = "mean",
) -> mx.array:
    """Of logits, or else of probabilities, whose logarithms then count as at least -100."""
    _require_shape("binary_cross_entropy", "targets", targets, inputs.shape)
    x = _floats(inputs)
    if with_logits:
        loss = mx.logaddexp(0, x) - x * targets
    else:
        log_yes, log_no = (
            mx.where(p == 0, -100, mx.log(mx.where(p == 0, 1, p))) for p in (x, 1 - x)
        )
        loss = -(targets * mx.maximum(log_yes, -100) + (1 - targets) * mx.maximum(log_no, -100))
    return _reduced(_weighted("binary_cross_entropy", loss, weights), reduction, inputs, targets)


def l1_loss(predictions: mx.array, targets: mx.array, reduction: Reduction = "mean") -> mx.array:
    """The absolute error."""
    loss = mx.abs(_errors("l1_loss", predictions, targets))
    return _reduced(loss, reduction, predictions, targets)


def mse_loss(predictions: mx.array, targets: mx.array, reduction: Reduction = "mean") -> mx.array:
    """The squared error."""
    loss = mx.square(_errors("mse_loss", predictions, targets))
    return _reduced(loss, reduction, predictions, targets)


def _huber(errors: mx.array, delta: float) -> mx.array:
    size = mx.abs(errors)
    return mx.where(size <= delta, 0.5 * mx.square(errors), delta * (size - 0.5 * delta))


def smooth_l1_loss(
    predictions: mx.array, targets: mx.array, beta: float = 1.0, reduction: Reduction = "mean"
) -> mx.array:
    """The absolute error less `beta / 2`, with a parabola in place of its corner."""
    errors = _errors("smooth_l1_loss", predictions, targets)
    loss = _huber(errors, beta) / beta if beta else mx.abs(errors)
    return _reduced(loss, reduction, predictions, targets)


def huber_loss(
    inputs: mx.array, targets: mx.array, delta: float = 1.0, reduction: Reduction = "none"
) -> mx.array:
    """Half the squared error up to `delta`, and its tangent beyond."""
    return _reduced(_huber(_floats(inputs) - targets, delta), reduction, inputs, targets)


def log_cosh_loss(inputs: mx.array, targets: mx.array, reduction: Reduction = "none") -> mx.array:
    """`log(cosh(error))`, without overflow."""
    errors = _floats(inputs) - targets
    return _reduced(mx.logaddexp(errors, -errors) - math.log(2), reduction, inputs, targets)


def gaussian_nll_loss(
    inputs: mx.array,
    targets: mx.array,
    vars: mx.array,
    full: bool = False,
    eps: float = 1e-6,
    reduction: Reduction = "mean",
) -> mx.array:
    """For normal targets with means `inputs`. With `full`, it includes `log(2 pi) / 2`."""
    _require_shape("gaussian_nll_loss", "vars", vars, inputs.shape)
    variance = mx.maximum(_floats(vars), eps)
    loss = mx.log(variance) + mx.square(_errors("gaussian_nll_loss", inputs, targets)) / variance
    loss = loss + math.log(2 * math.pi) if full else loss
    return _reduced(0.5 * loss, reduction, inputs, targets, vars)


def kl_div_loss(
    inputs: mx.array, targets: mx.array, axis: int = -1, reduction: Reduction = "none"
) -> mx.array:
    """The Kullback-Leibler divergence of `inputs` from `targets`, both log-probabilities."""
    logs = _floats(targets)
    gaps = mx.where(mx.isneginf(logs), 0, logs - inputs)
    return _reduced(mx.sum(mx.exp(logs) * gaps, axis), reduction, inputs, targets)


def hinge_loss(inputs: mx.array, targets: mx.array, reduction: Reduction = "none") -> mx.array:
    """`max(0, 1 - inputs * targets)`, for targets of 1 and -1."""
    return _reduced(mx.maximum(1 - _floats(inputs) * targets, 0), reduction, inputs, targets)


def margin_ranking_loss(
    inputs1: mx.array,
    inputs2: mx.array,
    targets: mx.array,
    margin: float = 0.0,
    reduction: Reduction = "none",
) -> mx.array:
    """How far the first input is from leading by `margin`; where the target is -1, the second."""
    _require_shape("margin_ranking_loss", "inputs2", inputs2, inputs1.shape)
    _require_shape("margin_ranking_loss", "targets", targets, inputs1.shape)
    loss = mx.maximum(margin - targets * (_floats(inputs1) - inputs2), 0)
    return _reduced(loss, reduction, inputs1, inputs2, targets)


def _norm(x: mx.array, axis: int, p: float = 2, eps: float = 0) -> mx.array:
    total = mx.sum(mx.square(x) if p == 2 else mx.abs(x) ** p, axis) + eps
    # The root has no derivative at zero.
    return mx.where(total == 0, 0, mx.where(total == 0, 1, total) ** (1 / p))


def triplet_loss(
    anchors: mx.array,
    positives: mx.array,
    negatives: mx.array,
    axis: int = -1,
    p: int = 2,
    margin: float = 1.0,
    eps: float = 1e-6,
    reduction: Reduction = "none",
) -> mx.array:
    """How far each positive is from being nearer its anchor than the negative, by `margin`."""
    near, far = (_norm(_floats(anchors) - x, axis, p, eps) for x in (positives, negatives))
    return _reduced(mx.maximum(near - far + margin, 0), reduction, anchors, positives, negatives)


def cosine_similarity_loss(
    x1: mx.array, x2: mx.array, axis: int = 1, eps: float = 1e-8, reduction: Reduction = "none"
) -> mx.array:
    """The cosine of the angle between the two, along an axis."""
    a, b = _floats(x1), _floats(x2)
    loss = mx.sum(a * b, axis) / mx.maximum(_norm(a, axis) * _norm(b, axis), eps)
    return _reduced(loss, reduction, x1, x2)
