"""Rules for the whole package that no linter checks."""

import ast
from collections import Counter

from tests.rigs.manual import PROJECT


def test_no_class_name_is_defined_twice():
    modules = [ast.parse(path.read_text()) for path in PROJECT.glob("spoold/**/*.py")]
    nodes = [node for module in modules for node in ast.walk(module)]
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []
