import os
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[1]


def test_a_wheel_holds_every_preset_and_runs_from_another_folder(tmp_path):
    with zipfile.ZipFile(
        next(WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"]))
    ) as wheel:
        wheel.extractall(tmp_path / "site")
        names = set(wheel.namelist())
    presets = [path.relative_to(ROOT) for path in ROOT.glob("conf/**/*.yaml") if path.parent.name != "local"]
    assert {name for name in names if name.endswith(".yaml")} == {
        f"anchoring/{path.as_posix()}" for path in presets
    }
    assert {"anchoring/data/cities.jsonl", "anchoring/report/page/report.html.jinja"} <= names

    script = "import anchoring.cli as c; print(c.__file__); c.main(['experiment=demo', '--cfg', 'job'])"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    shown = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    assert shown.startswith(str(tmp_path / "site"))
    assert "limit: 1200" in shown
