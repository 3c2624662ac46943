"""Older saved forms become today's when they are read, and detectors are told apart by method version."""

import json
import shutil
from dataclasses import asdict

import pandas as pd
import pytest
from tokenizers import processors
from transformers import AutoTokenizer

from anchoring import Detector, Tracer, UserError
from anchoring.cli import main
from anchoring.config import PromptConfig
from anchoring.lm.prompting.prompts import Prompter
from anchoring.store import migrations
from anchoring.store.jobs import JobFolder
from tests.release.releases import FIRST, SECOND
from tests.tiny import CHAT_TEMPLATE, tiny_tokenizer


def saved(release, pattern):
    (path,) = release.glob(f"sweep/jobs/model-questions-*/{pattern}")
    return pd.read_parquet(path) if path.suffix == ".parquet" else json.loads(path.read_text())


def test_probes_fitted_on_8_bit_rows_load_with_those():
    def upgraded(method_version):
        settings = migrations.upgrade_settings({"model": {"quantization": "8bit"}}, method_version, None)
        return settings["model"]["quantization"]

    assert (upgraded(4), upgraded(5)) == ("8bit_rows", "8bit")


def test_the_first_releases_job_gains_what_the_second_saved():
    facts = migrations.upgrade_facts(saved(FIRST, "job.json"))
    assert set(facts) >= set(saved(SECOND, "job.json"))
    examples = migrations.upgrade_examples(saved(FIRST, "examples.parquet"), facts)
    assert examples.dtypes.to_dict().items() >= saved(SECOND, "examples.parquet").dtypes.to_dict().items()


def test_version_1_replies_lose_a_half_character_and_are_otherwise_the_same(monkeypatch):
    monkeypatch.chdir(FIRST)
    examples = saved(FIRST, "examples.parquet").query("fold == 1")
    responses = Detector.load("sweep", "probe", device="cpu").ask(examples["question"])["response"]
    changed = [(old, new) for old, new in zip(examples["response"], responses, strict=True) if old != new]
    assert changed
    assert all(old.rstrip("\ufffd").rstrip() == new for old, new in changed)


def test_the_first_releases_plot_defaults_do_not_count_as_chosen():
    def plot(**values):
        return migrations.upgrade_manifest({"plot": values})["plot"]

    defaults = json.loads((FIRST / "sweep/sweep.json").read_text())["plot"]
    assert {"average_seeds", "share", "font", "line_width", "columns"}.isdisjoint(plot(**defaults))
    assert plot(font="serif", share=True) == {"font": "serif"}
    assert plot(style="paper", share=True)["share"]


def test_a_lost_detector_file_of_the_second_release_is_noticed(tmp_path):
    (job,) = SECOND.glob("sweep/jobs/model-adapter-*")
    folder = JobFolder(shutil.copytree(job, tmp_path / job.name))
    assert folder.damage() == []
    next(folder.path.glob("detectors/*/detectors.safetensors")).unlink()
    assert "detectors.safetensors" in " ".join(folder.damage())


def first_release_prompt(tokenizer, **keys):
    """Today's tokens for a question, under a prompt of method version 1 with these keys."""
    settings = saved(FIRST, "detectors/*/detectors.json")["config"]
    settings["prompt"] |= keys
    prompt = migrations.upgrade_settings(settings, 1, lambda: tokenizer)["prompt"]
    return list(Prompter(tokenizer, PromptConfig(**prompt)).encode(["Why?"])[0].ids)


def test_version_1_gets_no_added_bos():
    tokenizer = tiny_tokenizer()
    tokenizer.backend_tokenizer.post_processor = processors.ByteLevel()
    assert Prompter(tokenizer, PromptConfig()).encode(["Why?"])[0].ids[0] == tokenizer.bos_token_id
    assert first_release_prompt(tokenizer, template="Q: {question}") == tokenizer("Q: Why?").input_ids


def test_version_1_keeps_a_doubled_bos():
    tokenizer = tiny_tokenizer()
    ids = first_release_prompt(tokenizer, template="<s>Q: {question}")
    assert ids == tokenizer("<s>Q: Why?").input_ids
    assert ids.count(tokenizer.bos_token_id) == 2


def test_version_1_chats_only_through_the_tokenizers_own_template(tmp_path):
    tokenizer = tiny_tokenizer()
    assert "user: Why?" in tokenizer.decode(first_release_prompt(tokenizer, chat=True))
    tokenizer.chat_template = None
    tokenizer.save_pretrained(tmp_path)
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": CHAT_TEMPLATE}))
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    assert first_release_prompt(tokenizer, chat=True, template="{question}") == tokenizer("Why?").input_ids


def test_a_version_1_detector_has_ordinary_keys(monkeypatch):
    monkeypatch.chdir(FIRST)
    config = Detector.load("sweep", device="cpu").config
    prompt = saved(FIRST, "detectors/*/detectors.json")["config"]["prompt"]
    assert asdict(config.prompt).items() >= (prompt | {"add_bos": False}).items()
    assert config.spans == "content_words"


def test_the_second_releases_settings_stay_as_they_are(monkeypatch):
    monkeypatch.chdir(SECOND)
    config = Detector.load("sweep", job="questions", device="cpu").config
    assert (config.prompt.add_bos, config.spans) == (None, "rules")


def test_jobs_of_two_method_versions_are_told_apart(tmp_path, monkeypatch, capsys):
    for release in (FIRST, SECOND):
        (job,) = release.glob("sweep/jobs/model-questions-*")
        shutil.copytree(job, tmp_path / "jobs" / job.name)
    monkeypatch.chdir(FIRST)
    for kind in (Detector, Tracer):
        with pytest.raises(UserError, match=r"--job.*57a52bb7.*method version 4.*a77880ed.*method version 1"):
            kind.load(tmp_path, job="questions")
    assert "a77880ed" in repr(Tracer.load(tmp_path, job="version 1"))
    assert Detector.load(tmp_path, job="version 4", model=SECOND / "model").method_version == 4
    assert (
        main(["detect", str(tmp_path), "new.jsonl", "--job=version 1", f"--output={tmp_path}/out.csv"]) == 0
    )
    assert "method version 1" in capsys.readouterr().out
