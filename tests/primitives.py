"""What a random program ought to draw, read from the library's sources, and what it has drawn."""

import pathlib
import re

import wootz.core as mx

ROOT = pathlib.Path(__file__).parents[1]
TABLE = (ROOT / "include/wootz/elementwise.def").read_text()
# The arity and dtype rule of each function.
ELEMENTWISE = {
    name: (int(arity), rule)
    for name, arity, rule in re.findall(r"^WOOTZ_OP\(\w+, +(\w+), +(\d), (\w+)", TABLE, re.M)
}


def missing_from(functions):
    """The primitives and kernel families, by their names in files, that none of the calls uses."""
    sources = "".join(path.read_text() for path in (ROOT / "src/io/export").iterdir())
    names = set(re.findall(r'kName = "(\w+)"', sources))
    assert len(names) > 20
    for function, *arguments in functions:
        mx.export_function(lambda step: names.discard(step.get("name")), function, *arguments)
    # A trace has only the result of the first. The others need a GPU, or several processes.
    return names - {"nonzero", "custom_kernel", "collective"}
