"""The base class of layers and models."""

import os
import textwrap
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import wootz.core as mx
from wootz.utils import tree_flatten, tree_unflatten

M = TypeVar("M", bound="Module")
Filter = Callable[["Module", str, Any], bool]
Tree = dict[str, Any]


def _is_floating(dtype: mx.Dtype) -> bool:
    return mx.issubdtype(dtype, mx.floating)


def _is_leaf(_module: "Module", _key: str, value: Any) -> bool:
    return not isinstance(value, dict | list)


def _replace(target: Any, source: Any, kind: type, strict: bool, path: str) -> None:
    """Puts each `kind` that the tree `source` has in the same place of `target`."""
    is_dict = isinstance(source, dict)
    for key, new in source.items() if is_dict else enumerate(source):
        present = key in target if is_dict else key < len(target)
        old = target[key] if present else None
        if isinstance(old, kind) and isinstance(new, kind):
            target[key] = new
        elif isinstance(new, dict | list) and isinstance(
            old, dict if isinstance(new, dict) else list
        ):
            _replace(old, new, kind, strict, f"{path}{key}.")
        elif strict and not (present and isinstance(new, dict) and not new):
            there = f"is a {type(old).__name__}" if present else "is nothing"
            raise ValueError(
                f"update: cannot put a {type(new).__name__} at {path}{key}, where there {there}"
            )


class Module(dict[str, Any]):
    """A layer or a model: a dict of its arrays and submodules, which are also its attributes.

    An attribute that is an array, a dict, a list or a tuple is an item of the dict. Arrays whose
    names start with an underscore are state, but not parameters. Subclasses define `__call__`.
    """

    _no_grad: set[str]
    _training: bool

    if TYPE_CHECKING:
        __call__: Callable[..., Any]

    def __init__(self) -> None:
        self._no_grad = set()
        self._training = True

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        # Repeats the ordinary lookup, so that a property's own AttributeError is the one seen.
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, mx.array | dict | list | tuple):
            vars(self).pop(name, None)
            self[name] = value
        else:
            object.__setattr__(self, name, value)
            self.pop(name, None)

    def __delattr__(self, name: str) -> None:
        if self.pop(name, None) is None:
            object.__delattr__(self, name)

    def _extra_repr(self) -> str:
        return ""

    def __repr__(self) -> str:
        lines = [f"\n({name}): {child!r}" for name, child in self._named_children()]
        body = textwrap.indent("".join(lines), "  ") + "\n" if lines else ""
        return f"{type(self).__name__}({self._extra_repr()}{body})"

    @property
    def training(self) -> bool:
        """Whether layers such as dropout act as they do in training."""
        return self._training

    @property
    def state(self: M) -> M:
        """The module itself, as the tree of state that `compile` takes."""
        return self

    @staticmethod
    def is_module(value: Any) -> bool:
        """Whether `value` is a `Module`."""
        return isinstance(value, Module)

    @staticmethod
    def valid_child_filter(module: "Module", key: str, value: Any) -> bool:
        """Accepts what may be or hold a submodule."""
        return isinstance(value, dict | list)

    @staticmethod
    def valid_parameter_filter(module: "Module", key: str, value: Any) -> bool:
        """Accepts what may be or hold a parameter."""
        return isinstance(value, dict | list | mx.array) and not key.startswith("_")

    @staticmethod
    def trainable_parameter_filter(module: "Module", key: str, value: Any) -> bool:
        """Accepts what may be or hold a parameter that is not frozen."""
        return Module.valid_parameter_filter(module, key, value) and key not in module._no_grad

    def filter_and_map(
        self,
        filter_fn: Filter,
        map_fn: Callable[[Any], Any] | None = None,
        is_leaf_fn: Filter | None = None,
    ) -> Tree:
        """The tree of what `filter_fn(module, key, value)` accepts, with `map_fn` of each leaf.

        Inside a list or a plain dict, what is refused leaves `{}` in its place.
        """
        rules = filter_fn, map_fn, is_leaf_fn or _is_leaf
        return {k: self._mapped(k, v, *rules) for k, v in self.items() if filter_fn(self, k, v)}

    def _mapped(
        self,
        key: str,
        value: Any,
        accepts: Filter,
        map_fn: Callable[[Any], Any] | None,
        is_leaf: Filter,
    ) -> Any:
        if is_leaf(self, key, value):
            return map_fn(value) if map_fn else value
        if isinstance(value, Module):
            return value.filter_and_map(accepts, map_fn, is_leaf)

        def child(path: str, item: Any) -> Any:
            return (
                self._mapped(path, item, accepts, map_fn, is_leaf)
                if accepts(self, path, item)
                else {}
            )

        if isinstance(value, dict):
            return {name: child(f"{key}.{name}", item) for name, item in value.items()}
        return [child(f"{key}.{index}", item) for index, item in enumerate(value)]

    def parameters(self) -> Tree:
        """The tree of the arrays of this module and its submodules."""
        return self.filter_and_map(self.valid_parameter_filter)

    def trainable_parameters(self) -> Tree:
        """The parameters that are not frozen."""
        return self.filter_and_map(self.trainable_parameter_filter)

    def children(self) -> Tree:
        """The tree of its direct submodules."""
        return self.filter_and_map(
            self.valid_child_filter, is_leaf_fn=lambda _, __, value: isinstance(value, Module)
        )

    def leaf_modules(self) -> Tree:
        """The tree of the submodules that have none of their own."""
        return self.filter_and_map(
            self.valid_child_filter,
            is_leaf_fn=lambda _, __, m: isinstance(m, Module) and not m._named_children(),
        )

    def _named_children(self) -> list[tuple[str, "Module"]]:
        children: list[tuple[str, Module]] = tree_flatten(self.children(), is_leaf=self.is_module)
        return children

    def _walk(self) -> Iterator[tuple[str, "Module"]]:
        pending: list[tuple[str, Module]] = [("", self)]
        while pending:
            path, module = pending.pop()
            yield path, module
            start = f"{path}." if path else ""
            pending += [(start + name, child) for name, child in module._named_children()]

    def named_modules(self) -> list[tuple[str, "Module"]]:
        """This module and all those below it, with their paths."""
        return list(self._walk())

    def modules(self) -> list["Module"]:
        """This module and all those below it."""
        return [module for _, module in self._walk()]

    def apply_to_modules(self: M, apply_fn: Callable[[str, "Module"], Any]) -> M:
        """Calls `apply_fn(path, module)` on this module and on all those below it."""
        for path, module in self._walk():
            apply_fn(path, module)
        return self

    def update(self: M, parameters: Tree, strict: bool = True) -> M:  # type: ignore[override]
        """Replaces the parameters that the tree has. With `strict`, it may have no others."""
        _replace(self, parameters, mx.array, strict, "")
        return self

    def update_modules(self: M, modules: Tree, strict: bool = True) -> M:
        """Replaces the submodules that the tree has. With `strict`, it may have no others."""
        _replace(self, modules, Module, strict, "")
        return self

    def apply(
        self: M, map_fn: Callable[[mx.array], mx.array], filter_fn: Filter | None = None
    ) -> M:
        """Replaces each parameter, or each that `filter_fn` accepts, with `map_fn` of it."""
        return self.update(self.filter_and_map(filter_fn or self.valid_parameter_filter, map_fn))

    def set_dtype(
        self, dtype: mx.Dtype, predicate: Callable[[mx.Dtype], bool] | None = _is_floating
    ) -> None:
        """Casts the parameters whose dtype `predicate` accepts: by default, the floats."""
        self.apply(lambda x: x.astype(dtype) if predicate is None or predicate(x.dtype) else x)

    def _own_keys(self, keys: str | list[str] | None, strict: bool) -> list[str]:
        """`keys` as a list, or else those of the parameters that belong to no submodule."""
        own = self.filter_and_map(
            lambda m, k, v: not isinstance(v, Module) and m.valid_parameter_filter(m, k, v)
        )
        paths = [path for path, _ in tree_flatten(own)]
        if keys is None:
            return paths
        keys = [keys] if isinstance(keys, str) else keys
        if strict and (unknown := [key for key in keys if key not in self and key not in paths]):
            raise KeyError(f"{type(self).__name__} has no parameter {unknown[0]}")
        return keys

    def freeze(
        self: M, *, recurse: bool = True, keys: str | list[str] | None = None, strict: bool = False
    ) -> M:
        """Leaves parameters out of `trainable_parameters`: all of them, or those named `keys`."""
        for module in self.modules() if recurse else [self]:
            module._no_grad.update(module._own_keys(keys, strict))
        return self

    def unfreeze(
        self: M, *, recurse: bool = True, keys: str | list[str] | None = None, strict: bool = False
    ) -> M:
        """Undoes `freeze`, except for what a layer never trains, such as running statistics."""
        for module in self.modules() if recurse else [self]:
            thawed = module._no_grad if keys is None else module._own_keys(keys, strict)
            module._no_grad = module._no_grad.difference(thawed).union(module._never_trained())
        return self

    def _never_trained(self) -> Iterable[str]:
        return ()

    def _set_training_mode(self, mode: bool) -> None:
        self._training = mode

    def train(self: M, mode: bool = True) -> M:
        """Sets `training` here and in all submodules."""
        return self.apply_to_modules(lambda _, module: module._set_training_mode(mode))

    def eval(self: M) -> M:
        """`train(False)`."""
        return self.train(False)

    def load_weights(
        self: M,
        file_or_weights: str | os.PathLike[str] | list[tuple[str, mx.array]],
        strict: bool = True,
    ) -> M:
        """Takes parameters from a file or from (path, array) pairs, without casting.

        With `strict`, the paths and shapes must be exactly those of the module's parameters.
        """
        if isinstance(file_or_weights, str | os.PathLike):
            weights = mx.load(file_or_weights)
        else:
            weights = dict(file_or_weights)
        if strict:
            _require_match(weights, dict(tree_flatten(self.parameters())))
        return self.update(tree_unflatten(weights), strict=False) if weights else self

    def save_weights(self, file: str | os.PathLike[str]) -> None:
        """Writes the parameters to an `.npz` or a `.safetensors` file."""
        weights = dict(tree_flatten(self.parameters()))
        if os.fspath(file).endswith(".npz"):
            mx.savez(file, **weights)
        elif os.fspath(file).endswith(".safetensors"):
            mx.save_safetensors(file, weights)
        else:
            raise ValueError(f"save_weights: expected an .npz or a .safetensors file, got {file}")


def _require_match(given: dict[str, mx.array], own: dict[str, mx.array]) -> None:
    if extra := sorted(given.keys() - own.keys()):
        raise ValueError(f"load_weights: the module has no parameters {', '.join(extra)}")
    if missing := sorted(own.keys() - given.keys()):
        raise ValueError(f"load_weights: no values were given for {', '.join(missing)}")
    for path, value in given.items():
        got = value.shape if isinstance(value, mx.array) else type(value).__name__
        if got != own[path].shape:
            raise ValueError(
                f"load_weights: expected an array of shape {own[path].shape} for {path}, got {got}"
            )
