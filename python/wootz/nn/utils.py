"""The transforms, applied to a module's parameters, and gradients that span processes."""

import functools
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

import wootz.core as mx
from wootz._clipping import clipped, squared_norm
from wootz.nn.layers.base import Module
from wootz.utils import tree_flatten, tree_map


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


def _buckets(arrays: list[mx.array], least_bytes: int) -> Iterator[list[int]]:
    """The arrays' numbers, in lists of one dtype that end as soon as they have `least_bytes`."""
    filling: dict[mx.Dtype, tuple[list[int], int]] = {}
    for number, array in enumerate(arrays):
        # Joining copies, which an array that is large enough alone can be spared.
        numbers, size = filling.pop(array.dtype, ([], 0)) if array.nbytes < least_bytes else ([], 0)
        numbers.append(number)
        if size + array.nbytes >= least_bytes:
            yield numbers
        else:
            filling[array.dtype] = numbers, size + array.nbytes
    yield from (numbers for numbers, _ in filling.values())


def average_gradients(
    gradients: Any,
    group: mx.distributed.Group | None = None,
    all_reduce_size: int = 32 << 20,
    communication_stream: mx.Stream | None = None,
) -> Any:
    """The mean over the group of each array in a tree, whose structure all ranks must share.

    Small arrays are joined into messages of about `all_reduce_size` bytes.
    """
    group = group or mx.distributed.init()
    if group.size() == 1:
        return gradients
    arrays = [array for _, array in tree_flatten(gradients)]
    means = {}
    for numbers in _buckets(arrays, all_reduce_size):
        joined = mx.concatenate([arrays[number].reshape(-1) for number in numbers])
        # A sum may overflow float16 where the mean does not.
        wide = joined.astype(mx.float32) if joined.dtype == mx.float16 else joined
        total = mx.distributed.all_sum(wide, group=group, stream=communication_stream)
        ends = list(accumulate(arrays[number].size for number in numbers))
        for number, part in zip(numbers, mx.split(total, ends[:-1]), strict=True):
            mean = part.reshape(arrays[number].shape) / group.size()
            means[number] = mean if wide is joined else mean.astype(joined.dtype)
    in_order = (means[number] for number in range(len(arrays)))
    return tree_map(lambda _: next(in_order), gradients)


def clip_grad_norm_sharded(
    gradients: Any, max_norm: float, group: mx.distributed.Group | None = None
) -> tuple[Any, mx.array]:
    """`optimizers.clip_grad_norm` for gradients of which each rank has a share."""
    norm = mx.sqrt(mx.distributed.all_sum(squared_norm(gradients), group=group))
    return clipped(gradients, norm, max_norm)
