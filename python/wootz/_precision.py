"""Formulas of several steps run in float32, so that a half type is rounded once."""

import wootz.core as mx


def widened(x: mx.array) -> mx.array:
    return x.astype(mx.float32) if x.dtype in (mx.float16, mx.bfloat16) else x


def narrowed(result: mx.array, like: mx.array) -> mx.array:
    return result.astype(like.dtype) if like.dtype in (mx.float16, mx.bfloat16) else result
