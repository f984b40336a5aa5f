"""Writes docs/reference/ from the docstrings of the installed package."""

import ast
import enum
import importlib
import inspect
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import wootz.core as mx

FOLDER = Path(__file__).with_name("reference")
CORE = ["fast", "fft", "linalg", "random", "distributed", "cuda", "metal"]
NN = ["losses", "init", "utils", "layers.distributed"]
MODULES = [
    "wootz",
    "wootz.core",
    *(f"wootz.core.{name}" for name in CORE),
    "wootz.nn",
    *(f"wootz.nn.{name}" for name in NN),
    "wootz.optimizers",
    "wootz.utils",
]
# They stand where a page would leave a reader guessing, and a test refuses them.
NO_DOCSTRING, NO_SIGNATURE = "NO DOCSTRING", "NO SIGNATURE"


def spelled(default: object) -> str:
    if isinstance(default, mx.Dtype):
        return default.name
    return default.__name__ if inspect.isfunction(default) else repr(default)


def without_types(definition: str) -> str:
    """The parameters of `def f(...)`. The types are in the stubs, and would crowd out the names."""
    parameters = ast.parse(f"def f({definition.partition('(')[2]}: ...").body[0].args
    for node in ast.walk(parameters):
        if isinstance(node, ast.arg):
            node.annotation = None
    return ast.unparse(parameters)


def overloads(function: Any) -> Iterator[tuple[str, str | None]]:
    """The parameters and the docstring of each way to call a function."""
    if hasattr(function, "__nb_signature__"):
        for text, doc, defaults in function.__nb_signature__:
            # A backslash and a number stand for a default, which a "=" marks as text already.
            for number, default in reversed(list(enumerate(defaults or ()))):
                text = text.replace(f"\\={number}", str(default))
                text = text.replace(f"\\{number}", spelled(default))
            # Such an overload only adds one of the array API's keywords to the others.
            if doc or "**" not in text:
                yield without_types(text), doc
        return
    parameters = [
        each if each.default is each.empty else each.replace(default=Verbatim(each.default))
        for each in inspect.signature(function).parameters.values()
    ]
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    yield str(bare)[1:-1], inspect.getdoc(function)


class Verbatim:
    def __init__(self, default: object) -> None:
        self.text = spelled(default)

    def __repr__(self) -> str:
        return self.text


def calls(name: str, function: Any) -> list[str]:
    lines = []
    for parameters, _ in overloads(function):
        parameters = re.sub(r"^(self|cls)\b(, /)?(, )?", "", parameters)
        unnamed = re.match(r"arg\d?\b.*/", parameters)
        lines.append(f"{name}({NO_SIGNATURE if unnamed else parameters})")
    return list(dict.fromkeys(lines))


def docstring(function: Any) -> str:
    docs = dict.fromkeys(doc for _, doc in overloads(function) if doc)
    return "\n\n".join(docs) or NO_DOCSTRING


def is_ours(value: Any) -> bool:
    module = getattr(value, "__module__", None) or ""
    return module.partition(".")[0] == "wootz"


def describe_class(name: str, cls: type, listed: dict[int, str]) -> list[str]:
    doc = inspect.cleandoc(cls.__doc__ or NO_DOCSTRING)
    if issubclass(cls, enum.Enum):
        return [doc, f"Values: {quoted(cls.__members__)}."]
    members = {key for base in cls.__mro__ if is_ours(base) for key in vars(base)}
    forms = calls(name, cls.__init__) if "__init__" in members and is_ours(cls.__init__) else []
    if "__call__" in members:
        forms += calls(f"{name}.__call__", cls.__call__)
    parts = [code(forms), doc]
    if parent := next((base for base in cls.__mro__[1:] if id(base) in listed), None):
        parts.append(f"Derives from `{listed[id(parent)]}`.")
        members -= set(dir(parent))
    lines = []
    for key in sorted(key for key in members if not key.startswith("_")):
        member = getattr(cls, key)
        if isinstance(member, property):
            lines.append(f"- `{key}`: {docstring(member.fget)}")
        elif callable(member):
            lines.append(f"- {quoted(calls(key, member))}: {docstring(member)}")
    return [*parts, "\n".join(" ".join(line.split()) for line in lines)]


def quoted(texts: Iterable[str]) -> str:
    return ", ".join(f"`{text}`" for text in texts)


def code(lines: list[str]) -> str:
    return "\n".join(["```text", *lines, "```"]) if lines else ""


def public(module: ModuleType) -> dict[str, Any]:
    """Its functions and classes, less those that a plain Python module only imports for itself."""
    is_plain = not hasattr(module, "__path__") and not module.__name__.startswith("wootz.core")
    return {
        name: value
        for name, value in sorted(vars(module).items(), key=lambda item: (item[0].lower(), item[0]))
        if not name.startswith("_")
        and callable(value)
        and is_ours(value)
        and not (is_plain and value.__module__ != module.__name__)
    }


def pages() -> dict[str, str]:
    """The text of each file."""
    modules = [importlib.import_module(name) for name in MODULES]
    names = [(module, name, value) for module in modules for name, value in public(module).items()]
    # An object is described once: where it was defined if that is listed, and under its own name.
    names.sort(
        key=lambda each: (each[1] != each[2].__name__, each[0].__name__ != each[2].__module__)
    )
    listed = {id(value): f"{module.__name__}.{name}" for module, name, value in reversed(names)}

    note = "<!-- Written by docs/make_reference.py from the docstrings. -->"
    index = [f"# API reference\n\n{note}\n\n| module | what it has |\n|---|---|"]
    texts = {}
    for module in modules:
        doc = inspect.getdoc(module) or NO_DOCSTRING
        parts = [f"# {module.__name__}", note, doc]
        if module is mx:
            constants = [
                name
                for name, value in sorted(vars(mx).items())
                if not (name.startswith("_") or callable(value) or inspect.ismodule(value))
            ]
            parts.append(f"Constants: {quoted(constants)}.")
        for name, value in public(module).items():
            parts.append(f"## {name}")
            if listed[id(value)] != f"{module.__name__}.{name}":
                parts.append(f"The same as `{listed[id(value)]}`.")
            elif isinstance(value, type):
                parts += describe_class(name, value, listed)
            else:
                parts += [code(calls(name, value)), docstring(value)]
        file = f"{module.__name__.removeprefix('wootz.')}.md"
        texts[file] = "\n\n".join(filter(None, parts)) + "\n"
        index.append(
            f"| [{module.__name__}]({file}) | {doc.splitlines()[0].split('. ')[0].rstrip('.')} |"
        )
    return texts | {"README.md": "\n".join(index) + "\n"}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for file, text in pages().items():
        (FOLDER / file).write_text(text)
