"""A short run of random jobs on each build of the CPU kernels. ``nox -s properties`` is the long one.

Every other build is compiled afresh, so each process tests two things at once.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from bench import FLAGS, HASWELL

ROOT = Path(__file__).parent.parent


def run_jobs(count, first, environment, folder=ROOT):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_CPU")}
    done = subprocess.run(
        [sys.executable, "-m", "tests.properties", str(count), str(first), "--rows=1500"],
        cwd=folder,
        env=inherited | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_random_jobs_on_this_cpu():
    run_jobs(80, 0, {})


def test_random_jobs_with_bounds_checks_and_no_more_than_avx2():
    run_jobs(40, 100, {"NUMBA_BOUNDSCHECK": "1", **(HASWELL if "avx2" in FLAGS else {})})


def test_random_jobs_on_a_generic_cpu_from_a_read_only_install_with_no_writable_home(tmp_path):
    for package in ("gpuoutlier", "bench", "tests"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    # Permissions do not bind root, but nobody can make a folder where a file is.
    for module in list(tmp_path.rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    nowhere, before = str(tmp_path / "tests" / "__pycache__" / "home"), set(tmp_path.rglob("*"))
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), nowhere)
    run_jobs(40, 200, {"NUMBA_CPU_NAME": "generic", **homes}, tmp_path)
    assert set(tmp_path.rglob("*")) == before
