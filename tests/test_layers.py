"""The import layers of docs/architecture.md."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import robench

PACKAGE = Path(robench.__file__).parent
LAYERS = [
    {"__main__", "noise", "torchattacks"},
    {"cli"},
    {"api"},
    {"run"},
    {"diagnostics"},
    {"engine"},
    {"search"},
    {"attacks"},
    {"threats"},
    {"models", "data"},
    {"runtime"},
    {"report"},
    {"store"},
    {"spec"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_each_layer_imports_only_those_below():
    paths = set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}
    assert len(paths) > 50
    for path in paths:
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in imports(path):
            top, part, *_ = [*name.split("."), ""]
            if top == "robench" and part not in (own, "", "__version__"):
                assert DEPTH[part] > DEPTH[own], f"{path} imports {name}"
            assert top not in ("hydra", "omegaconf") or own == "cli", path
            assert top != "torch" or 1 < DEPTH[own] < DEPTH["report"], path


def test_no_modules_import_each_other_in_a_circle():
    modules = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
        for path in PACKAGE.rglob("*.py")
    }
    sources = {
        module: {one for name in imports(path) for one in (name, name.rpartition(".")[0])}
        for module, path in modules.items()
    }
    assert len(list(TopologicalSorter(sources).static_order())) >= len(modules)


def test_only_the_runtime_and_the_graphs_know_of_cuda():
    knowing = [
        path for path in PACKAGE.rglob("*.py") if re.search(r"\.cuda\b|\"cuda", path.read_text())
    ]
    assert {path.name for path in knowing} <= {"device.py", "flags.py", "graphs.py"}


@pytest.mark.parametrize("arguments", ["--help", "epsilon=3", "attack.step=3", "report STORE"])
def test_quick_answers_never_import_torch(arguments, tmp_path):
    store = Path(__file__).parent / "stored" / "format_1"
    words = arguments.replace("STORE", f"{store} out={tmp_path}").split()
    command = [sys.executable, "-X", "importtime", "-m", "robench", *words]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == (2 if "=3" in arguments else 0)
    assert " robench.cli" in done.stderr and " torch\n" not in done.stderr
