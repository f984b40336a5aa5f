"""Modules that only hold others."""

from collections.abc import Callable
from typing import Any

from wootz.nn.layers.base import Module


class Sequential(Module):
    """Calls its modules, or any other functions, each on the result of the one before."""

    def __init__(self, *modules: Callable[[Any], Any]) -> None:
        super().__init__()
        self.layers = list(modules)

    def __call__(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x
