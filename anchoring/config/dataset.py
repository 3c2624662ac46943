"""Where the questions come from."""

from dataclasses import field
from pathlib import PurePath

from pydantic import PositiveInt

from anchoring.config.base import section


@section
class Columns:
    """The source's column for each field; the usual names are recognised when null."""

    question: str | None = None
    answer: str | None = None
    subject: str | None = None
    property: str | None = None
    popularity: str | None = None
    group: str | None = None
    id: str | None = None


@section
class DatasetConfig:
    name: str = "cities"
    """The preset; a copy in `data_dir` is called `<name>.<ext>`."""
    id: str | None = None
    """A data set on the hub."""
    config: str | None = None
    split: str | None = None
    revision: str | None = None
    path: str | None = None
    """One local file, read instead of the hub."""
    limit: PositiveInt | None = 4000
    """The size of the seeded sample; every question when null."""
    label: str | None = None
    """The name in tables and figures."""
    columns: Columns = field(default_factory=Columns)

    @property
    def title(self) -> str:
        """The label, else the preset's name, else the name of the user's file or hub data set."""
        if self.label or self.name not in ("file", "hub"):
            return self.label or self.name
        return PurePath(self.path).stem if self.path else PurePath(self.id or self.name).name
