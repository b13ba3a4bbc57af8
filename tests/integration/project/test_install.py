"""The example projects and the wheel."""

import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest

from support.project import REPOSITORY, Project

SPECS = ("pipeline-spec.yaml", "*.metadata.yaml")
EXAMPLES = sorted({path.parent.name for spec in SPECS for path in REPOSITORY.glob(f"pipelines/*/{spec}")})
UNTRACKED = shutil.ignore_patterns(".*", "out", "*.egg-info", "__pycache__")


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_project_publishes_valid_packages(tmp_path, name):
    project = Project(shutil.copytree(REPOSITORY / "pipelines" / name, tmp_path / name, ignore=UNTRACKED))
    shutil.rmtree(project / "watermarks", ignore_errors=True)
    project.always_spawns = True
    project.run_command("run", "all")
    packages = list(project.root.rglob("out/**/datapackage.json"))
    assert packages
    for package in packages:
        project.assert_valid(package.parent)


def test_wheel_contains_every_module_and_runs_demo(tmp_path):
    source = tmp_path / "source"
    for directory in ("streamdag", "processors"):
        shutil.copytree(REPOSITORY / directory, source / directory, ignore=UNTRACKED)
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / file, source)
    expected = {
        f"streamdag/{str(path.relative_to(source)).removeprefix('streamdag/')}" for path in source.rglob("*.py")
    }
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, source], check=True)
    [wheel] = tmp_path.glob("*.whl")
    assert {name for name in zipfile.ZipFile(wheel).namelist() if name.endswith(".py")} == expected

    # An empty virtual environment that reuses the installed libraries, so that the test needs no network.
    venv.create(environment_directory := tmp_path / "bare")
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", environment_directory / "bin/python", "install", "--no-deps", wheel],
        check=True,
    )
    (next(environment_directory.glob("lib/*/site-packages")) / "libraries.pth").write_text(
        sysconfig.get_path("purelib")
    )
    demo = Project(shutil.copytree(REPOSITORY / "pipelines/bookshop", tmp_path / "demo", ignore=UNTRACKED))
    subprocess.run([environment_directory / "bin/dpp", "run", "./sales"], cwd=demo.root, check=True)
    assert "4,0451419431,2025-01-20,12,12.80,paid,153.60,True" in demo.read_output("sales").splitlines()
