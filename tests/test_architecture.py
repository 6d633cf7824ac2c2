import ast
import subprocess
import sys
from pathlib import Path

import pytest

import attent_jax

PACKAGE = Path(attent_jax.__file__).parent
LAYERS = [
    {"core"},
    {"models", "data"},
    {"stats"},
    {"losses", "teaching"},
    {"methods"},
    {"stored"},
    {"engine"},
    {"assembly", "reports"},
    {"api"},
    {"web"},
    {"commands"},
    {"cli"},
]
RANK = {name: rank for rank, layer in enumerate(LAYERS) for name in layer}


def imports_of(package):
    for file in (PACKAGE / package).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def packages_used_by(package):
    return {name.split(".")[1] for name in imports_of(package) if name.startswith("attent_jax.")}


def test_imports_point_one_way():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(RANK)
    for package, rank in RANK.items():
        assert all(RANK[used] < rank for used in packages_used_by(package) - {package}), package


def test_each_package_keeps_to_its_job():
    assert not {"jax", "flax"} & {name.split(".")[0] for name in imports_of("data")}
    assert not {"methods", "losses"} & packages_used_by("engine")
    assert "data" not in packages_used_by("methods") | packages_used_by("losses")
    assert not {"methods", "losses", "models"} & packages_used_by("reports")
    with_pmap = [f.name for f in PACKAGE.rglob("*.py") if "jax.pmap(" in f.read_text("utf-8")]
    assert with_pmap == ["loop.py"]


def test_the_public_names_are_pinned():
    classes = "Adapter Answer Batch Frozen InputError Loss Method Model Outputs Rows StepInfo"
    functions = "from_flax load make_method measure"
    assert attent_jax.__all__ == [*classes.split(), "__version__", *functions.split()]
    assert all(hasattr(attent_jax, name) for name in attent_jax.__all__)


@pytest.mark.parametrize(
    ("work", "also"),
    [
        ("import attent_jax.commands.evaluate; attent_jax.Adapter", ""),
        ("try: main(['adapt', '--help'])\nexcept SystemExit: pass", "jax numpy PIL"),
    ],
)
def test_slow_libraries_are_imported_only_when_used(work, also):
    slow = set(f"tensorflow_datasets matplotlib evosax skimage torch tensorflow {also}".split())
    code = f"from attent_jax.cli.main import main, sys\n{work}\nprint({slow} & set(sys.modules))"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=PACKAGE.parent, text=True)
    assert output.splitlines()[-1] == "set()"
