"""Where the questions come from."""

import codecs
from dataclasses import field
from pathlib import PurePath
from typing import Annotated

from pydantic import AfterValidator, PositiveInt

from anchoring.config.base import named_if_set, section
from anchoring.errors import UserError


@section
class Columns:
    """The source's column for each field. A dotted name, such as `answer.text`, reaches into a nested one.

    Up to `id`, the usual names are recognised when null, and none when empty. The rest are never guessed.
    """

    question: str | None = None
    answer: str | None = None
    subject: str | None = None
    property: str | None = None
    popularity: str | None = None
    group: str | None = None
    id: str | None = None
    context: str | None = named_if_set(None)
    """A passage that the model reads before the question."""
    response: str | None = named_if_set(None)
    """The user's own answers, which are used instead of generating."""
    correct: str | None = named_if_set(None)
    """The user's own grade of each response. Gold answers are then optional."""
    exact_answer: str | None = named_if_set(None)
    """The phrases of the response that are its answer."""
    exact_question: str | None = named_if_set(None)
    """The phrases of the question that are cut."""

    def __post_init__(self) -> None:
        for key in ("correct", "exact_answer"):
            if getattr(self, key) and not self.response:
                raise UserError(
                    f"dataset.columns.{key} describes answers that you already have: "
                    "name their column with dataset.columns.response=NAME."
                )


@section
class HubSource:
    """One split of a data set on the hub."""

    id: str
    config: str | None = None
    split: str | None = None


def _conditions(conditions: tuple[str, ...]) -> tuple[str, ...]:
    """In one order and spacing, so that the same rows make the same job."""
    parts = [condition.partition(":") for condition in conditions]
    for column, colon, value in parts:
        if not (column.strip() and colon):
            raise UserError(
                "dataset.where takes column:value pairs such as [model:llama-8b], "
                f"not {column + colon + value!r}."
            )
    return tuple(sorted({f"{column.strip()}:{value.strip()}" for column, _, value in parts}))


@section
class DatasetConfig:
    name: str = "cities"
    """The preset's name; a copy in `data_dir` is called `<name>.<ext>`, in any letter case."""
    preset: HubSource | None = None
    """Where a preset's rows are. Another `id` leaves this and the preset's name behind."""
    id: str | None = None
    """A data set on the hub; the preset's when null."""
    config: str | None = None
    """Its configuration; the preset's, or the hub's default, when null."""
    split: str | None = None
    """Its split; the preset's, or the only one, when null."""
    revision: str | None = None
    """A branch, tag or commit; the hub's main branch when null."""
    path: str | None = None
    """One local file, read instead of the hub."""
    limit: PositiveInt | None = 4000
    """The size of the seeded sample; every question when null."""
    label: str | None = None
    """The name in tables and figures; that of the preset, file or hub data set when null."""
    columns: Columns = field(default_factory=Columns)
    encoding: str | None = named_if_set(None)
    """The code page of a text file that is not Unicode or Windows-1252, such as cp1250."""
    sheet: str | None = named_if_set(None)
    """The sheet of an .xlsx file; the one that has a question column when null."""
    answer_separator: str | None = named_if_set(None)
    """What stands between accepted answers in a cell: semicolon, bar, comma, newline, other text, or none."""
    where: Annotated[tuple[str, ...], AfterValidator(_conditions)] = named_if_set(())
    """Keep only the rows with these values, each as `column:value`. Values of one column are alternatives."""

    def __post_init__(self) -> None:
        try:
            codecs.lookup(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise UserError(
                f"dataset.encoding={self.encoding} is not a known encoding: use a name such as cp1250, "
                "latin-1 or shift_jis."
            ) from None

    @property
    def hub(self) -> HubSource | None:
        """The hub split that these settings name, if any."""
        if self.preset and self.id in (None, self.preset.id):
            return HubSource(
                self.preset.id, self.config or self.preset.config, self.split or self.preset.split
            )
        return HubSource(self.id, self.config, self.split) if self.id else None

    @property
    def source_name(self) -> str:
        """The preset's name while the rows are the preset's, else the name of the file or hub data set."""
        other_id = self.preset is not None and self.id not in (None, self.preset.id)
        if not other_id and self.name not in ("cities", "file", "hub"):
            return self.name
        if not self.path:
            return PurePath(self.id or self.name).name
        path = PurePath(self.path)
        return PurePath(path.stem).stem if path.suffix.lower() == ".gz" else path.stem

    @property
    def title(self) -> str:
        return self.label or self.source_name
