"""One AdamW step of the same model, from the same weights, in Wootz and in PyTorch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import wootz.core as mx
from wootz import nn, optimizers
from wootz.utils import tree_map

RATE = 1e-3
Step = Callable[[Any, Any], Any]


def wootz_step(model: nn.Module, compiled: bool = True) -> Step:
    optimizer = optimizers.AdamW(RATE, bias_correction=True)
    optimizer.init(model.trainable_parameters())
    state = [model.state, optimizer.state]
    both = nn.value_and_grad(
        model, lambda x, y: nn.losses.cross_entropy(model(x), y, reduction="mean")
    )

    def update(x: mx.array, y: mx.array) -> mx.array:
        loss, gradients = both(x, y)
        optimizer.update(model, gradients)
        return loss

    run = mx.compile(update, state, state) if compiled else update

    def step(x: mx.array, y: mx.array) -> mx.array:
        loss = run(x, y)
        mx.async_eval(loss, state)
        return loss

    return step


def linear(p: Any, x: Any) -> Any:
    return F.linear(x, p["weight"], p["bias"])


def layer_norm(p: Any, x: Any) -> Any:
    return F.layer_norm(x, x.shape[-1:], p["weight"], p["bias"])


def language_model(heads: int, p: Any, tokens: Any) -> Any:
    x = F.embedding(tokens, p["tokens"]["weight"]) + p["positions"]["weight"][: tokens.shape[1]]
    for block in p["blocks"]:
        parts = linear(block["qkv"], layer_norm(block["norm1"], x)).chunk(3, -1)
        q, k, v = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + linear(block["out"], attended.transpose(1, 2).flatten(2))
        hidden = linear(block["up"], layer_norm(block["norm2"], x))
        x = x + linear(block["down"], F.gelu(hidden, approximate="tanh"))
    return F.linear(layer_norm(p["norm"], x), p["tokens"]["weight"])


def conv_norm(x: Any, conv: Any, norm: Any, stride: int = 1) -> Any:
    """Images and weights are channels-last in memory, which is PyTorch's faster layout."""
    weight = conv["weight"].permute(0, 3, 1, 2)
    y = F.conv2d(x, weight, None, stride, weight.shape[-1] // 2)
    parts = (norm[name] for name in ("running_mean", "running_var", "weight", "bias"))
    return F.batch_norm(y, *parts, training=True)


def digits_net(p: Any, images: Any) -> Any:
    x = conv_norm(images.permute(0, 3, 1, 2), p["conv1"], p["norm1"]).relu()
    x = F.max_pool2d(conv_norm(x, p["conv2"], p["norm2"]).relu(), 2)
    return linear(p["head"], x.permute(0, 2, 3, 1).flatten(1))


def resnet(p: Any, images: Any) -> Any:
    x = conv_norm(images.permute(0, 3, 1, 2), **p["stem"], stride=2).relu_()
    x = F.max_pool2d(x, 3, 2, 1)
    for block in p["blocks"]:
        stride = 2 if block["shortcut"] else 1
        y = conv_norm(conv_norm(x, **block["first"], stride=stride).relu_(), **block["second"])
        x = y.add_(conv_norm(x, **block["shortcut"], stride=2) if block["shortcut"] else x).relu_()
    return linear(p["head"], x.mean((2, 3)))


def to_torch(x: mx.array) -> torch.Tensor:
    device = "cuda" if mx.default_device() == mx.gpu else "cpu"
    dtype = getattr(torch, x.dtype.name) if mx.issubdtype(x.dtype, mx.floating) else torch.int64
    return torch.tensor(np.array(x.astype(mx.float32)), device=device).to(dtype)


def torch_step(model: nn.Module, compiled: bool = False) -> Step:
    """With the fused AdamW, PyTorch's fastest. `compiled` covers both passes of the model."""
    kind = type(model).__name__
    forward = {"DigitsNet": digits_net, "ResNet18": resnet}.get(kind) or partial(
        language_model, model.blocks[0].heads
    )
    weights, trained = tree_map(to_torch, model.parameters()), []
    tree_map(lambda _, x: trained.append(x.requires_grad_()), model.trainable_parameters(), weights)
    optimizer = torch.optim.AdamW(trained, RATE, weight_decay=0.01, fused=True)

    def loss_of(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(forward(weights, x).flatten(0, -2), y.flatten())

    run = torch.compile(loss_of, dynamic=False) if compiled else loss_of

    def step(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        loss = run(x, y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step
