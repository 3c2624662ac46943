"""The commands, config keys and Python names of release 36ff9fc are still accepted.

`record_interface.py` listed the keys, group options, exports and signatures in `interface.json`.
"""

import inspect
import json
import re
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

import anchoring
from anchoring.cli import main
from anchoring.config import flatten

RELEASED = json.loads(Path(__file__).with_name("interface.json").read_text())
COMMANDS = {
    "": ["-m", "--multirun", "-cd", "--config-dir", "--dry-run", "-c", "--cfg", "-h", "--help"],
    "prefetch": ["-m", "--multirun", "-cd", "--config-dir"],
    "status": ["DIR"],
    "cancel": ["DIR"],
    "plot": ["DIR"],
    "export": ["DIR", "DEST"],
    "detect": ["DIR", "FILE", "--job", "--detector", "--output", "--device", "--model", "--question-column"],
}
CHOICES = {
    "device": "auto,cpu,cuda",
    "grader": "rules,substring,exact,llm",
    "spans": "rules,llm",
    "probe.site": "mlp,attention,residual",
    "probe.token": "last_answer,before_answer,final",
    "knockout.mode": "zero,renormalize",
    "plot.grouping": "layer,reference,none",
    "plot.delta": "predicted,correct",
    "wandb.mode": "offline,online,disabled",
    "studies": "[knockout,patching,answer_only,saliency,boundary,awareness,audit,detectors]",
}
NEEDS = {"dataset=file": ["dataset.path=questions.csv"], "dataset=hub": ["dataset.id=someone/questions"]}


def config_of(capsys, *overrides):
    assert main(["--cfg", "job", "--resolve", "~local", *overrides]) == 0, capsys.readouterr().err
    return flatten(yaml.safe_load(capsys.readouterr().out))


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_its_options(command, capsys):
    try:
        code = main([*command.split(), "--help"])
    except SystemExit as end:
        code = end.code
    assert code == 0
    text = capsys.readouterr().out
    assert text.startswith(f"usage: anchoring {command}")
    assert set(COMMANDS[command]) <= set(re.findall(r"[\w-]+", text))


def test_each_config_key_can_be_set(capsys):
    keys = {key: value for key, value in RELEASED["keys"].items() if key != "prompt.template"}
    keys["output_dir"] = "/results"  # a relative one is shown as absolute
    overrides = [f"{key}={json.dumps(value)}" for key, value in keys.items()]
    config = config_of(capsys, *overrides, "prompt.template='Q: {question} A:'")
    assert {key: config[key] for key in keys} == keys
    assert config["prompt.template"] == "Q: {question} A:"


@pytest.mark.parametrize("key", CHOICES)
def test_each_choice_is_accepted(key, capsys):
    for choice in [CHOICES[key]] if key == "studies" else CHOICES[key].split(","):
        assert config_of(capsys, f"{key}={choice}")[key] == yaml.safe_load(choice)


def test_each_group_option_is_accepted(capsys):
    for option in RELEASED["groups"]:
        config = config_of(capsys, option, *NEEDS.get(option, []))
        group, name = option.split("=")
        if group in ("anchor", "layers", "launcher", "prompt"):
            assert config[f"{group}.name"] == name


def test_each_export_is_there():
    assert set(RELEASED["exports"]) <= set(anchoring.__all__)
    assert all(callable(getattr(anchoring, name)) for name in RELEASED["exports"])
    assert issubclass(anchoring.UserError, Exception)


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_each_signature_takes_the_released_calls(name):
    """Parameters keep their names, places and defaults, and any new one is optional."""
    public = {export: getattr(anchoring, export) for export in RELEASED["exports"]}
    public["Results"] = inspect.signature(anchoring.load_results, eval_str=True).return_annotation
    now = dict(inspect.signature(attrgetter(name)(SimpleNamespace(**public))).parameters)
    order = list(now)
    for place, released in enumerate(RELEASED["signatures"][name]):
        parameter = now.pop(released["name"])
        if released["kind"] == "KEYWORD_ONLY":
            assert parameter.kind.name in ("KEYWORD_ONLY", "POSITIONAL_OR_KEYWORD")
        else:
            assert parameter.kind.name == released["kind"]
        if released["kind"] in ("POSITIONAL_OR_KEYWORD", "VAR_POSITIONAL"):
            assert order[place] == released["name"]
        if "default" in released:
            assert repr(parameter.default) == released["default"]
    required = [new for new in now.values() if new.default is new.empty and "VAR" not in new.kind.name]
    assert required == []
