"""Prints the Python SDK's public names. It parses the source, so it needs no torch."""

import ast
from collections.abc import Iterator
from pathlib import Path

# Only the SDK makes these.
HANDED_OUT = ("Call", "Weight")


def parse(path: Path) -> list[ast.stmt]:
    return ast.parse(path.read_text()).body


def definitions(path: Path, name: str) -> Iterator[tuple[Path, ast.stmt]]:
    """Yields what a name in a file stands for, through relative imports."""
    for node in parse(path):
        if isinstance(node, ast.ImportFrom) and node.level and node.module:
            for alias in node.names:
                if (alias.asname or alias.name) == name:
                    module = path.parents[node.level - 1] / node.module.replace(".", "/")
                    source = module / "__init__.py" if module.is_dir() else module.with_suffix(".py")
                    yield from definitions(source, alias.name)
        elif name_of(node) == name:
            yield path, node


def name_of(node: ast.stmt) -> str:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return node.name
    target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
    return target.id if isinstance(target, ast.Name) else ""


def describe(prefix: str, path: Path, node: ast.stmt) -> Iterator[str]:
    name = f"{prefix}.{name_of(node)}"
    if isinstance(node, ast.FunctionDef):
        yield f"{name}({ast.unparse(node.args)})" + (f" -> {ast.unparse(node.returns)}" if node.returns else "")
    elif isinstance(node, ast.AnnAssign):
        yield f"{name}: {ast.unparse(node.annotation)}" + (f" = {ast.unparse(node.value)}" if node.value else "")
    else:
        yield name
    if isinstance(node, ast.ClassDef):
        yield from members(name, path, node)


def members(name: str, path: Path, node: ast.ClassDef) -> Iterator[str]:
    for member in node.body:
        if name_of(member)[:1] not in ("", "_") or (name_of(member) == "__init__" and node.name not in HANDED_OUT):
            yield from describe(name, path, member)
    for base in node.bases:
        if isinstance(base, ast.Name) and base.id != "Actor":
            for source, inherited in definitions(path, base.id):
                if isinstance(inherited, ast.ClassDef):
                    yield from members(name, source, inherited)


def public_names(path: Path) -> list[str]:
    for node in parse(path):
        if isinstance(node, ast.Assign) and name_of(node) == "__all__":
            return list(ast.literal_eval(node.value))
    return [name_of(node) for node in parse(path) if name_of(node)[:1] not in ("", "_")]


for file in Path("python/callboard").rglob("*.py"):
    parts = file.with_suffix("").parts[1:]
    parts = parts[:-1] if parts[-1] == "__init__" else parts
    if not any(part.startswith("_") for part in parts):
        for public in public_names(file):
            print(f"python {'.'.join(parts)}.{public}")
            for origin, definition in definitions(file, public):
                for line in describe(".".join(parts), origin, definition):
                    print("python", line)
