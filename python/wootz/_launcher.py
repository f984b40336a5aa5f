"""Runs programs that were written for MLX."""

import os
import sys


def alias_mlx() -> None:
    """Makes `import mlx` give Wootz, here and in the Python processes that this one starts."""
    folder = os.path.join(os.path.dirname(__file__), "_alias")
    imported = sys.modules.get("mlx")
    if imported is not None and not (imported.__file__ or "").startswith(folder):
        raise RuntimeError("alias_mlx: MLX itself is already imported; call this before that")
    if folder not in sys.path:
        sys.path.insert(0, folder)
    inherited = [each for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([folder, *inherited]))
