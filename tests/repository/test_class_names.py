import ast
from collections import defaultdict

from tests.support import ROOT


def test_class_names_across_package_are_unique():
    paths_by_name = defaultdict(list)
    for path in sorted((ROOT / "kndar").rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ClassDef):
                paths_by_name[node.name].append(str(path.relative_to(ROOT)))
    assert "Settings" in paths_by_name
    assert {name: paths for name, paths in paths_by_name.items() if len(paths) > 1} == {}
