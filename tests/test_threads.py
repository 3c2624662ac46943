"""The spin count of OpenMP's threads, which must be set before torch loads."""

import os
import runpy
import subprocess
import sys

import pytest

import anchoring


@pytest.mark.parametrize("given", [{"GOMP_SPINCOUNT": "7"}, {"OMP_WAIT_POLICY": "active"}])
def test_the_users_own_choice_stands(given, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(given))
    runpy.run_path(anchoring.__file__)
    assert os.environ == given


@pytest.mark.skipif(sys.platform != "linux", reason="only torch for Linux uses GNU OpenMP")
def test_torchs_openmp_gets_a_bounded_spin_count():
    plain = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "GOMP_"))}
    command = [sys.executable, "-c", "import anchoring, torch"]
    done = subprocess.run(command, env=plain | {"OMP_DISPLAY_ENV": "verbose"}, capture_output=True, text=True)
    assert 0 < int(done.stderr.split("GOMP_SPINCOUNT = '")[1].split("'")[0]) < 300_000
