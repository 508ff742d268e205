"""What ships, away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def share_compiled_kernels(site):
    """Spare the installed copy from compiling. Numba's cache holds while a source file keeps its size and time."""
    for cached in ROOT.glob("recsys/**/__pycache__/*.nb[ic]"):
        copy = site / cached.relative_to(ROOT)
        if copy.parents[1].is_dir():
            copy.parent.mkdir(exist_ok=True)
            shutil.copy(cached, copy)
    for source in ROOT.glob("recsys/**/*.py"):
        shutil.copystat(source, site / source.relative_to(ROOT))


def test_the_wheel_holds_every_source_file_and_retrains_in_an_empty_folder(project, tmp_path_factory):
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    homes = {"recsys": "recsys"} | {name: f"recsys/{name}" for name in ("flows", "deployments", "expectations")}
    for name in homes:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(site)
    for name, home in homes.items():
        files = [file.relative_to(source / name) for file in (source / name).rglob("*.*")]
        assert [file for file in files if not (site / home / file).exists()] == []

    share_compiled_kernels(site)
    code = "import recsys.cli; print(recsys.cli.__file__); recsys.cli.main()"
    command = [sys.executable, "-c", code, "retrain", "--members", "baseline"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True, text=True)
    assert done.stdout.startswith(str(site)), done.stderr
    assert project.aliases == {"champion": 1}
