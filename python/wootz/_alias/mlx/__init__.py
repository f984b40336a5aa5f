"""Wootz under MLX's name. This folder's parent is on the path only after `wootz.alias_mlx()`."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import pkgutil
import sys
from types import ModuleType

from wootz import core

# Other distributions, such as mlx-data, have their own packages under this name.
__path__ = pkgutil.extend_path(__path__, __name__)
_OURS = ("core", "nn", "optimizers", "utils")


class _Alias(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Makes `mlx.nn.layers` the very module `wootz.nn.layers`, so that its classes are the same."""

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        package, _dot, rest = name.partition(".")
        if package != "mlx" or rest.split(".")[0] not in _OURS:
            return None
        if importlib.util.find_spec(f"wootz.{rest}") is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return importlib.machinery.ModuleSpec(name, self)

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(
            "wootz" + module.__name__.removeprefix("mlx")
        )


sys.meta_path.insert(0, _Alias())
# `core` is no package, so no finder is asked for its submodules.
for _name, _module in list(sys.modules.items()):
    if _name.startswith(core.__name__):
        sys.modules["mlx" + _name.removeprefix("wootz")] = _module
