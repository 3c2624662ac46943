"""Turning what earlier releases saved into today's form, as it is read. No saved file is changed.

This is the only module that knows older forms. Each function leaves today's form as it is. When a saved form
changes, add the conversion here, and a test to `tests/release/test_migrations.py`.

The first release ran method version 1, and the second ran method version 4.
"""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anchoring.errors import UserError
from anchoring.store.io import read_json

if TYPE_CHECKING:
    import pandas as pd

Json = dict[str, Any]

_FIRST_PLOT_DEFAULTS = {
    "average_seeds": False,
    "share": True,
    "columns": 4,
    "font": "DejaVu Sans",
    "line_width": 1.4,
}


def upgrade_manifest(manifest: Json) -> Json:
    """`sweep.json`. The first release saved plot defaults as if chosen, and they would override a style."""
    plot = manifest.get("plot")
    if not isinstance(plot, dict) or "style" in plot:
        return manifest
    chosen = {key: value for key, value in plot.items() if (key, value) not in _FIRST_PLOT_DEFAULTS.items()}
    return manifest | {"plot": chosen}


def upgrade_facts(facts: Json) -> Json:
    """`job.json`. What the first release did not record is null or empty."""
    unrecorded: Json = {"device": None, "parameters": None, "health": {}, "prompt_warnings": []}
    return facts | {key: value for key, value in unrecorded.items() if key not in facts}


def upgrade_job_config(config: Json) -> Json:
    """`config.yaml`. The first release had no reader."""
    return {"reader": {}} | config


def upgrade_examples(examples: "pd.DataFrame", facts: Json) -> "pd.DataFrame":
    """`examples.parquet`. The first release took no passages, responses, grades or phrases from the user."""
    import numpy as np
    import pandas as pd

    added: Json = {}
    for name, dtype in (("context", "string"), ("given_response", "string"), ("given_correct", "boolean")):
        if name not in examples:
            added[name] = pd.Series(pd.NA, examples.index, dtype)
    for name in ("exact_answer", "exact_question", "context_tokens"):
        if name not in examples:
            added[name] = pd.Series([np.array([])] * len(examples), examples.index, object)
    if "copy_tokens" not in examples:  # unknown, since finding them takes the tokenizer
        added["copy_tokens"] = None
    if "truncated" not in examples:  # a response that stopped by itself has fewer tokens than the limit
        generated = examples["input_ids"].map(len) - examples["prompt_length"]
        added["truncated"] = generated >= facts["settings"]["prompt.max_new_tokens"]
    return examples.assign(**added)


def upgrade_cut_rows(rows: "pd.DataFrame") -> "pd.DataFrame":
    """A cut's table. Both releases saved probabilities and no logits."""
    from scipy.special import logit

    lacking = [name for name in ("clean", "cut") if f"logit_{name}" not in rows]
    return rows.assign(
        **{f"logit_{name}": logit(rows[f"p_{name}"].clip(1e-16, 1 - 1e-16)) for name in lacking}
    )


def upgrade_table(table: "pd.DataFrame") -> "pd.DataFrame":
    """A table of an export. In both releases intervals held the probes fixed, and a claim had one verdict."""
    if "claim" in table and "verdict" in table and "as_stated" not in table:
        verdict = table["verdict"].replace(["not supported", "too few examples"], "inconclusive")
        return table.assign(as_stated=verdict, verdict=verdict, intervals="probes fixed")
    if "intervals" not in table and any(f"{column}_low" in table for column in table):
        return table.assign(intervals="probes fixed")
    return table


def upgrade_note(note: Json) -> Json:
    """A result's note. The second release had a flag for a study's detectors, and no list of its files."""
    if note.get("detector_files"):
        return note | {"files": ["detectors.json", "detectors.safetensors"]}
    return note


def upgrade_detector_card(card: Json) -> Json:
    """`detectors.json`. Neither release recorded its method version, and only the second had `system`."""
    unrecorded = {
        "method_version": 4 if "system" in card["config"]["prompt"] else 1,
        "versions": dict.fromkeys(card["detectors"], ""),
        "reader_revision": None,
        "passages": False,
        "marked_questions": False,
    }
    return unrecorded | card


def upgrade_settings(settings: Json, method_version: int, load_tokenizer: Callable[[], Any]) -> Json:
    """The config of saved probes, with the keys under which today's code has the same weights and prompts.

    Replies are read by today's rules, which only correct mistakes: running past the end of a turn, taking
    reasoning or a repeated `A:` for the answer, and keeping half of a character.
    """
    if method_version <= 4 and settings["model"].get("quantization") == "8bit":  # it had a scale for each row
        settings = settings | {"model": settings["model"] | {"quantization": "8bit_rows"}}
    if method_version > 1:
        return settings
    # Version 1 added no BOS of its own, and did not look for a chat template in `chat_template.json`.
    tokenizer, prompt = load_tokenizer(), settings["prompt"] | {"add_bos": False}
    prompt["chat"] = prompt["chat"] and bool(tokenizer.chat_template)
    # It also kept a doubled BOS. Today one of the two is removed, so the template supplies one more.
    if tokenizer(prompt["template"]).input_ids[:2] == [tokenizer.bos_token_id] * 2:
        prompt["template"] = tokenizer.bos_token + prompt["template"]
    spans = "content_words" if settings["spans"] == "rules" else settings["spans"]
    return settings | {"prompt": prompt, "spans": spans}


# Reports without `.written.json`

_DRAWN = "figures/.drawn.json"
"""Where the first release listed its figures. It listed no other file."""
_FIRST_TABLES = (
    *("results", "claims", "jobs", "dropped", "auc", "pathways", "awareness", "detectors"),
    *("curves", "curves_reference", "curves_ungrouped", "saliency", "saliency_density"),
    *("answer_only", "answer_only_gaps", "boundary", "boundary_gaps", "patching", "patching_gaps"),
    *("audit", "audit_delta_p", "audit_gaps", "audit_null", "audit_verdicts"),
)
_SIGNATURES = {
    ".csv": rb"\Amodel,dataset,[^\n]*(job,result|band_low,band_high)\r?\n",
    ".tex": rb"\A% Written by anchoring\.",
    ".html": rb": anchoring (report|examples)</title>",
    ".json": rb'"copy": "(plot|export)"|"module":',
}
"""For each suffix, what a file that a report wrote contains."""


def unlisted_outputs(folder: Path, names: Collection[str]) -> tuple[list[str], list[str]]:
    """Find an earlier report's files in a folder that has no `.written.json`, as the first release left it.

    Args:
        folder: A sweep's folder, or a copy made by `plot` or `export`.
        names: The files that are about to be written, as paths within `folder`.

    Returns:
        The files whose content shows that a report wrote them, and those of `names` that could be damaged
        files of that report. The first release wrote no LaTeX and no `examples.html`, so these could not.
    """
    if not (folder / "sweep.json").is_file():
        return [], []
    found = []
    with suppress(UserError, TypeError):
        found = [_DRAWN, *(f"figures/{Path(name).name}" for name in read_json(folder / _DRAWN))]
    for name in {*names, "sweep.json", "tables/plugins.json", *(f"tables/{t}.csv" for t in _FIRST_TABLES)}:
        path = folder / name
        if (
            path.suffix in _SIGNATURES
            and path.is_file()
            and re.search(_SIGNATURES[path.suffix], path.read_bytes())
        ):
            found.append(name)
    return found, [name for name in names if found and not name.endswith((".tex", "examples.html"))]
