"""Lazy arrays with MLX's API and automatic fusion. The arrays and ops are in `wootz.core`."""

from wootz import _launcher, core
from wootz._launcher import alias_mlx as alias_mlx

__version__: str = vars(core)["__version__"]


def explain(*arrays: object, source: bool = False) -> None:
    """Prints the kernels that evaluating `arrays` would run: their ops and the bytes they move.

    With `source`, it also prints each kernel's CUDA source, or its steps on the CPU.
    """
    print(core.explanation(*arrays, source=source))


def profile() -> core.Profile:
    """Starts to time the kernels of all threads, until the end of a `with` block or `stop()`.

    Ops only record what to do, so the arrays must be evaluated before then.
    """
    return core.Profile()


_launcher.profile_if_asked()
