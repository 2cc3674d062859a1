"""One name means one thing."""

import ast
from collections import Counter
from pathlib import Path

import workers


def test_no_two_types_of_the_data_plane_share_a_name():
    modules = (ast.parse(path.read_bytes()) for path in Path(workers.__file__).parent.rglob("*.py"))
    names = Counter(name for module in modules for node in module.body if (name := type_defined_by(node)))
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []


def type_defined_by(node):
    """A class or an alias. Constants and type variables are in capitals."""
    if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
        return target.id if target.id.lstrip("_")[:1].isupper() and not target.id.isupper() else None
    return node.name if isinstance(node, ast.ClassDef) else None
