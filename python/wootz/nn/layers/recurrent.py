"""Recurrent layers. They take ([batch,] time, features), and give the state at every time."""

from collections.abc import Callable

import wootz.core as mx
from wootz.nn.layers._shared import uniform_for
from wootz.nn.layers.base import Module


def _affine(x: mx.array, weight: mx.array, bias: mx.array | None) -> mx.array:
    return x @ weight.T if bias is None else mx.addmm(bias, x, weight.T)


def _times(x: mx.array) -> list[mx.array]:
    if x.ndim < 2 or x.shape[-2] == 0:
        raise ValueError(
            f"expected ([batch,] time, features) with at least one time, got {x.shape}"
        )
    return [x[..., time, :] for time in range(x.shape[-2])]


class RNN(Module):
    """Elman's layer: `h = nonlinearity(Wxh x + Whh h + bias)`, by default with `tanh`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: Callable[[mx.array], mx.array] | None = None,
    ) -> None:
        super().__init__()
        if nonlinearity is not None and not callable(nonlinearity):
            raise ValueError(f"RNN: nonlinearity must be callable, got {nonlinearity!r}")
        self.hidden_size = hidden_size
        self.nonlinearity = mx.tanh if nonlinearity is None else nonlinearity
        self.Wxh = uniform_for(hidden_size, hidden_size, input_size)
        self.Whh = uniform_for(hidden_size, hidden_size, hidden_size)
        self.bias = uniform_for(hidden_size, hidden_size) if bias else None

    def _extra_repr(self) -> str:
        sizes = f"input_dims={self.Wxh.shape[1]}, hidden_size={self.hidden_size}"
        return f"{sizes}, bias={self.bias is not None}"

    def __call__(self, x: mx.array, hidden: mx.array | None = None) -> mx.array:
        states = []
        for drive in _times(_affine(x, self.Wxh, self.bias)):
            hidden = self.nonlinearity(drive if hidden is None else drive + hidden @ self.Whh.T)
            states.append(hidden)
        return mx.stack(states, -2)


class GRU(Module):
    """The gated recurrent unit (Cho et al., 2014), with gates in the order reset, update, new.

    `bhn` is added to the new gate's hidden term before the reset gate scales that.
    """

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__()
        self.hidden_size = hidden_size
        self.Wx = uniform_for(hidden_size, 3 * hidden_size, input_size)
        self.Wh = uniform_for(hidden_size, 3 * hidden_size, hidden_size)
        self.b = uniform_for(hidden_size, 3 * hidden_size) if bias else None
        self.bhn = uniform_for(hidden_size, hidden_size) if bias else None

    def _extra_repr(self) -> str:
        sizes = f"input_dims={self.Wx.shape[1]}, hidden_size={self.hidden_size}"
        return f"{sizes}, bias={self.b is not None}"

    def __call__(self, x: mx.array, hidden: mx.array | None = None) -> mx.array:
        drives = _times(_affine(x, self.Wx, self.b))
        if hidden is None:
            hidden = mx.zeros((self.hidden_size,), drives[0].dtype)
        states = []
        for drive in drives:
            reset_x, update_x, new_x = mx.split(drive, 3, -1)
            reset_h, update_h, new_h = mx.split(hidden @ self.Wh.T, 3, -1)
            reset, update = mx.sigmoid(reset_x + reset_h), mx.sigmoid(update_x + update_h)
            new = mx.tanh(new_x + reset * (new_h if self.bhn is None else new_h + self.bhn))
            hidden = new + update * (hidden - new)
            states.append(hidden)
        return mx.stack(states, -2)


class LSTM(Module):
    """Long short-term memory, with gates in the order input, forget, cell, output.

    It gives the hidden states and the cells.
    """

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__()
        self.hidden_size = hidden_size
        self.Wx = uniform_for(hidden_size, 4 * hidden_size, input_size)
        self.Wh = uniform_for(hidden_size, 4 * hidden_size, hidden_size)
        self.bias = uniform_for(hidden_size, 4 * hidden_size) if bias else None

    def _extra_repr(self) -> str:
        sizes = f"input_dims={self.Wx.shape[1]}, hidden_size={self.hidden_size}"
        return f"{sizes}, bias={self.bias is not None}"

    def __call__(
        self, x: mx.array, hidden: mx.array | None = None, cell: mx.array | None = None
    ) -> tuple[mx.array, mx.array]:
        states, cells = [], []
        for drive in _times(_affine(x, self.Wx, self.bias)):
            gates = drive if hidden is None else drive + hidden @ self.Wh.T
            admit, forget, candidate, emit = mx.split(gates, 4, -1)
            written = mx.sigmoid(admit) * mx.tanh(candidate)
            cell = written if cell is None else mx.sigmoid(forget) * cell + written
            hidden = mx.sigmoid(emit) * mx.tanh(cell)
            states.append(hidden)
            cells.append(cell)
        return mx.stack(states, -2), mx.stack(cells, -2)
