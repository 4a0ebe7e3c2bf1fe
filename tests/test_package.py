"""What an install gets. The other tests run from the clone with every extra, and would miss a fault here."""

import ast
import os
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions, requires
from pathlib import Path
from zipfile import ZipFile

import grimp
import onnx
import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from profiling_fakes import linear_model

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
SOURCES = [path for path in (ROOT / "src").rglob("*") if path.is_file() and "__pycache__" not in path.parts]


def names(requirements):
    wanted = (x for x in map(Requirement, requirements or ()) if not x.marker or x.marker.evaluate({"extra": ""}))
    return {canonicalize_name(requirement.name) for requirement in wanted}


def modules_of(distributions):
    found = packages_distributions().items()
    return {module for module, owners in found if distributions & set(map(canonicalize_name, owners))}


def with_dependencies(distributions):
    more = distributions.union(*(names(requires(name)) for name in distributions))
    return more if more == distributions else with_dependencies(more)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    (path,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path_factory.mktemp("dist")), versions=["standard"])
    with ZipFile(path) as archive:
        yield archive


def test_the_wheel_has_every_source_file(wheel):
    """Hatchling leaves out whatever .gitignore matches."""
    packed = {name for name in wheel.namelist() if name.startswith("palmtop/")}
    assert packed == {str(path.relative_to(ROOT / "src")) for path in SOURCES}


def test_every_import_is_declared():
    groups = PROJECT["optional-dependencies"]
    extras = [requirement for name in groups.keys() - {"test", "compare"} for requirement in groups[name]]
    known = {"palmtop", *sys.stdlib_module_names, *modules_of(names([*PROJECT["dependencies"], *extras]))}
    for path in (path for path in SOURCES if path.suffix == ".py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        imported = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        imported += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
        assert {name.partition(".")[0] for name in imported} <= known, path


def test_no_modules_import_each_other_in_a_circle():
    """Lazy imports count. import-linter compares only siblings, so it misses a circle through a package's own file."""
    graph = grimp.build_graph("palmtop", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(TopologicalSorter(imports).static_order()) == graph.modules  # A circle raises, naming its modules.


@pytest.mark.slow
def test_the_wheel_profiles_with_the_core_dependencies_alone(wheel, tmp_path):
    """A module that is None in `sys.modules` cannot be imported, and sitecustomize reaches every child process too."""
    core = modules_of(with_dependencies(names(PROJECT["dependencies"])))
    absent = sorted(set(packages_distributions()) - core - {"palmtop", *sys.stdlib_module_names})
    wheel.extractall(site := tmp_path / "site")
    (site / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({absent}))")
    onnx.save(linear_model(), tmp_path / "model.onnx")

    def palmtop(line):
        command, environment = [sys.executable, "-m", "palmtop", *line.split()], os.environ | {"PYTHONPATH": str(site)}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    profiled = palmtop("profile -m model.onnx --precision int8 --mode memory -i 2 --no-advice -o page.html")
    assert profiled.returncode == 0 and (tmp_path / "page.html").exists(), profiled.stderr
    assert palmtop("export -m model.onnx --target android -o out").stderr.endswith("pip install 'palmtop[export]'\n")
