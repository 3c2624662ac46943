"""A prompt's text, as far as it needs no tokenizer. Imports no torch, so that a dry run can show it."""

import re

Places = dict[str, tuple[int, int]]
"""Where each placeholder's value is in a prompt."""


def with_passage(template: str) -> str:
    """The template with `{context}`. If it has none, that goes above the question's line and its heading."""
    if "{context}" in template:
        return template
    line = r"(?m)^(?=(?:[^\n]*:\n[ \t]*|[^\n]*)\{question\})"
    return re.sub(line, "Passage: {context}\n", template, count=1)


def fill(template: str, question: str, passage: str | None) -> tuple[str, Places]:
    """The prompt's text, and the values' places in it. Braces in a value stay as they are."""
    values = {"{question}": question} | ({} if passage is None else {"{context}": passage})
    text, places = "", {}
    for part in re.split(r"(\{question\}|\{context\})", template):
        if part in values:
            places[part] = len(text), len(text) + len(values[part])
        text += values.get(part, part)
    return text, places


def between_rules(prompt: str) -> str:
    """The prompt for printing: unchanged, between two lines that show where it starts and ends."""
    rule = "-" * 40
    return f"{rule}\n{prompt}\n{rule}"
