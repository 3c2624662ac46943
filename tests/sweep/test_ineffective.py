"""Settings that would be ignored, and plot options that would fail after the work is done."""

from pathlib import Path

import pytest

from anchoring.errors import UserError
from anchoring.sweep.compose.grid import expand
from anchoring.sweep.ineffective import warn_of_ineffective


def warnings_of(command, caplog):
    warn_of_ineffective(expand(["~local", *command.split()], multirun=True)[0])
    return caplog.messages


@pytest.mark.parametrize(
    ("command", "warning"),
    [
        ("layers=early,late layers.start=1", "layers=early,late lead to the same work"),
        ("layers.width=1,2,3", "layers.width=1,2,3 lead to the same work"),
        ("anchor=question,random anchor.name=answer", "anchor=question,random lead to the same work"),
        ("anchor=question,random studies=[patching]", "anchor=question,random lead to the same work"),
        ("model=llama3_8b,qwen3_8b model.id=a/b", "model.id replaces what each would set"),
        ("model.label=a,b", "model.label=a,b lead to the same work"),
        ("patching.limit=5,10", "patching.limit=5,10 lead to the same work"),
        ("llm.id=a/b,c/d", "only with grader=llm or spans=llm"),
        ("model.gpus=1,2", "changes no result"),
        ("layers.width=3", "layers.width=3 has no effect"),
        ("layers=late layers.start=1", "layers=late has no effect"),
        ("anchor=random studies=[patching]", "anchor=random has no effect"),
        ("detectors=[pr]", "only with detectors among the studies"),
        ("studies=[detectors] detectors=[probe] pr.epochs=1", "pr.epochs=1 has no effect"),
        ("launcher.partition=gpu", "add launcher=slurm"),
    ],
)
def test_a_setting_that_changes_nothing_is_named(command, warning, caplog):
    (message,) = warnings_of(command, caplog)
    assert warning in message


@pytest.mark.parametrize(
    "command",
    [
        "experiment=paper dataset=nq anchor=question",
        "experiment=paper model=llama3_8b",
        "layers=all,window layers.width=1,2",
        "layers=window layers.width=3 anchor=random knockout.mode=renormalize",
        "studies=[knockout],[patching] patching.limit=5",
        "studies=[audit] awareness.limit=50",
        "grader=llm llm.id=org/judge llm.revision=a,b",
        "dataset=popqa,nq data_dir=copies",
        "dataset=file dataset.path=a.csv,b.csv seed=0,1",
        "anchor=question studies=[patching]",
    ],
)
def test_settings_that_count_pass_in_silence(command, caplog):
    assert warnings_of(command, caplog) == []


@pytest.mark.parametrize("source", ["dataset.path=mine.csv", "dataset.id=a/b"])
def test_one_source_is_not_reported_as_two_benchmarks(source, caplog):
    with pytest.raises(UserError, match="reported as several"):
        warnings_of(f"dataset=popqa,nq {source}", caplog)


@pytest.mark.parametrize(
    "option",
    [
        *("plot.font=Nope", "plot.palette=nope", "plot.palette=[nocolour]", "plot.models=[Nope]"),
        *("plot.datasets=[Nope]", "plot.anchors=[random]", "plot.where=[layers:late]", "plot.where=[nope:1]"),
    ],
)
def test_a_bad_plot_option_stops_the_launch_before_anything_is_saved(cli, base, option):
    for dry in (["--dry-run"], []):
        result = cli(*base, option, *dry)
        assert result.code == 1
        assert option.split("=")[0] in result.err
    assert not Path("outputs").exists()


def test_good_plot_options_pass(cli, base):
    options = ["plot.font=serif", "plot.palette=[navy]", "plot.models=['TINY one']", "plot.anchors=[random]"]
    where = "plot.where=[layers:late,dtype:float32]"
    assert cli(*base, "anchor=random", "layers=late", *options, where, "--dry-run").code == 0
