"""Schedules: functions from the number of steps taken so far to a learning rate."""

import math
from collections.abc import Callable, Sequence

import wootz.core as mx

Schedule = Callable[[mx.array | int], mx.array]


def _progress(name: str, steps: int) -> Schedule:
    """From 0 to 1 over `steps`, and 1 after that."""
    if steps < 1:
        raise ValueError(f"{name}: expected at least one step, got {steps}")
    return lambda step: mx.minimum(mx.array(step, mx.float32), steps) / steps


def _power(base: float, exponent: mx.array) -> mx.array:
    # In float32, the rounding of a base such as 0.99999 would soon outweigh its decay.
    return mx.power(base, exponent.astype(mx.float64)).astype(mx.float32)


def exponential_decay(init: float, decay_rate: float) -> Schedule:
    """`init * decay_rate ** step`."""
    return lambda step: init * _power(decay_rate, mx.array(step))


def step_decay(init: float, decay_rate: float, step_size: int) -> Schedule:
    """`init`, multiplied by `decay_rate` after every `step_size` steps."""
    if step_size < 1:
        raise ValueError(f"step_decay: expected a step_size of at least 1, got {step_size}")
    return lambda step: init * _power(decay_rate, mx.array(step) // step_size)


def cosine_decay(init: float, decay_steps: int, end: float = 0.0) -> Schedule:
    """Half a cosine from `init` to `end`, where it stays."""
    progress = _progress("cosine_decay", decay_steps)
    return lambda step: end + (init - end) / 2 * (1 + mx.cos(math.pi * progress(step)))


def linear_schedule(init: float, end: float, steps: int) -> Schedule:
    """A straight line from `init` to `end`, where it stays."""
    progress = _progress("linear_schedule", steps)
    return lambda step: init * (1 - progress(step)) + end * progress(step)


def join_schedules(schedules: Sequence[Schedule], boundaries: Sequence[int]) -> Schedule:
    """Each schedule in turn. The next takes over at a boundary, and counts its steps from there."""
    if len(schedules) != len(boundaries) + 1:
        raise ValueError(
            f"join_schedules: expected one boundary between each two of {len(schedules)} "
            f"schedules, got {len(boundaries)}"
        )

    def joined(step: mx.array | int) -> mx.array:
        now, rate = mx.array(step, mx.int64), schedules[0](step)
        for boundary, schedule in zip(boundaries, schedules[1:], strict=True):
            rate = mx.where(now < boundary, rate, schedule(now - boundary))
        return rate

    return joined
