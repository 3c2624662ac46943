import os
import subprocess
import sys

from anchoring.store.io import atomic, clear_stale

KILLED_WRITER = """
import os, pathlib, sys
from anchoring.store.io import atomic
with atomic(pathlib.Path(sys.argv[1])) as partial:
    partial.write_text("half")
    os._exit(1)
"""


def test_only_the_partial_files_of_ended_writers_are_cleared(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path / "stage/killed"], check=False)
    assert len(list(tmp_path.glob("stage/.*.partial"))) == 1
    elsewhere, abandoned = (tmp_path / f".00000000-999999999-{digit * 32}.partial" for digit in "01")
    mine = tmp_path / ".notes.partial"
    for path in (elsewhere, abandoned, mine):
        path.write_text("half")
    with atomic(tmp_path / "stage/live") as live:
        live.write_text("whole")
        for path in (abandoned, mine, live):
            os.utime(path, (0, 0))
        clear_stale(tmp_path)
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == {
        elsewhere,
        mine,
        tmp_path / "stage/live",
    }
