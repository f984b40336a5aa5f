"""Keeps the digits in formulas of several steps: they run in float32, and round only once."""

import wootz.core as mx


def widened(x: mx.array) -> mx.array:
    return x.astype(mx.float32) if x.dtype in (mx.float16, mx.bfloat16) else x


def narrowed(result: mx.array, like: mx.array) -> mx.array:
    return result.astype(like.dtype) if like.dtype in (mx.float16, mx.bfloat16) else result


def largest(scores: mx.array, axis: int) -> mx.array:
    """What to take off scores first: a `logsumexp` of large ones has lost their differences."""
    if scores.size == 0:
        return mx.sum(scores, axis, keepdims=True)
    return mx.stop_gradient(mx.max(scores, axis, keepdims=True))
