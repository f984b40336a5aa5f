"""The transforms, applied to a module's parameters."""

import functools
from collections.abc import Callable
from typing import Any

import wootz.core as mx
from wootz.nn.layers.base import Module


def value_and_grad(model: Module, fn: Callable[..., Any]) -> Callable[..., tuple[Any, Any]]:
    """The function that gives `fn`'s result and its gradients for the trainable parameters.

    `fn` returns a scalar, or a tuple that starts with one.
    """

    def of_parameters(parameters: dict[str, Any], /, *args: Any, **kwargs: Any) -> Any:
        model.update(parameters)
        return fn(*args, **kwargs)

    both = mx.value_and_grad(of_parameters)

    @functools.wraps(fn, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        parameters = model.trainable_parameters()
        try:
            result: tuple[Any, Any] = both(parameters, *args, **kwargs)
            return result
        finally:
            model.update(parameters)

    return differentiated


def checkpoint(module: Module, fn: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """`fn`, by default the module, whose intermediate values the gradient computes again."""
    body = module if fn is None else fn

    def of_parameters(parameters: dict[str, Any], /, *args: Any, **kwargs: Any) -> Any:
        module.update(parameters)
        return body(*args, **kwargs)

    checkpointed = mx.checkpoint(of_parameters)

    @functools.wraps(body, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        parameters = module.trainable_parameters()
        try:
            return checkpointed(parameters, *args, **kwargs)
        finally:
            module.update(parameters)

    return call


def average_gradients(
    gradients: Any,
    group: mx.distributed.Group | None = None,
    all_reduce_size: int = 32 << 20,
    communication_stream: mx.Stream | None = None,
) -> Any:
    """The mean over all processes. Wootz runs in one, so these are the gradients themselves."""
    return gradients


def clip_grad_norm_sharded(
    gradients: Any, max_norm: float, group: mx.distributed.Group | None = None
) -> tuple[Any, mx.array]:
    """`optimizers.clip_grad_norm` for gradients that are divided among a group of one process."""
    # The optimizers import this package.
    from wootz.optimizers import clip_grad_norm

    return clip_grad_norm(gradients, max_norm)
