"""Where the questions come from."""

from dataclasses import field
from pathlib import PurePath

from pydantic import PositiveInt

from anchoring.config.base import section


@section
class Columns:
    """The source's column for each field; the usual names are recognised when null, and none when empty."""

    question: str | None = None
    answer: str | None = None
    subject: str | None = None
    property: str | None = None
    popularity: str | None = None
    group: str | None = None
    id: str | None = None


@section
class HubSource:
    """One split of a data set on the hub."""

    id: str
    config: str | None = None
    split: str | None = None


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
        return PurePath(self.path).stem if self.path else PurePath(self.id or self.name).name

    @property
    def title(self) -> str:
        return self.label or self.source_name
