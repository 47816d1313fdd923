"""Prints what each module of the Python SDK imports, as JSON. Imports inside functions count too."""

import ast
import json
import sys
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path

root = Path(sys.argv[1])
files = {
    ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): file
    for file in root.glob("callboard/**/*.py")
}


def imports(module: str, file: Path) -> Iterator[str]:
    package = module if file.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield from (inner if (inner := f"{source}.{alias.name}") in files else source for alias in node.names)


print(json.dumps({module: sorted(set(imports(module, file))) for module, file in files.items()}))
