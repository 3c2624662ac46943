"""A study is its folder and one line: the rest of the package does not need it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd

import anchoring

ROOT = Path(anchoring.__file__).parents[1]


def test_the_package_runs_and_reports_without_the_audit_and_the_sources(lab, every_study, tmp_path):
    for folder in ("anchoring", "conf"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    listing = tmp_path / "anchoring/studies/__init__.py"
    for study in ("audit", "sources"):
        shutil.rmtree(listing.with_name(study))
        listing.write_text(listing.read_text().replace(f'    "{study}",\n', ""))
    command = [
        *(f"model.id={lab.root / 'model'}", "dataset=file", f"dataset.path={lab.root / 'questions.jsonl'}"),
        "probe.refits=0",
        *(f"cache_dir={every_study.job.config.cache}", "shard_size=50", "probe.folds=3", "device=cpu"),
        *("studies=[knockout,patching]", "wandb.mode=disabled", "plot.figures=[patching]"),
        *("plot.formats=[png]", "plot.dpi=30"),
    ]
    done = subprocess.run(
        [sys.executable, "-m", "anchoring", *command],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    out = tmp_path / "outputs/default"
    assert len(pd.read_csv(out / "tables/patching.csv")) == 4
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "Token patching" in page
    assert "audit" not in page.lower()
