"""`dataset.where`: keeping only the rows that have certain values."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from anchoring.data.columns import Column, describe, find_column
from anchoring.data.plausibility import some
from anchoring.data.table import Record, Table, as_answers
from anchoring.errors import UserError

LEFT_OUT = "left out by dataset.where"

Conditions = dict[Column, list[str]]
"""The values that each column may have."""


def find_conditions(table: Table, where: Sequence[str]) -> Conditions:
    conditions = defaultdict(list)
    for condition in where:
        name, _, value = condition.partition(":")
        if (column := find_column(table, name)) is None:
            raise UserError(
                f"dataset.where names {name!r}, which is no column of {table.origin} ({describe(table)}): "
                "use one of those."
            )
        conditions[column].append(value)
    return dict(conditions)


def matching(table: Table, rows: list[Record], conditions: Conditions) -> list[bool]:
    """Whether each row has one of the values in every column. A value that no row has is an error."""
    kept = [True] * len(rows)
    for column, wanted in conditions.items():
        cells = [_values(table, column, row) for row in rows]
        counts = Counter(value for cell in cells for value in cell)
        present = {value.casefold() for value in counts}
        if absent := [value for value in wanted if value.casefold() not in present]:
            commonest = some([repr(value[:60]) for value, _ in counts.most_common()])
            raise UserError(
                f"dataset.where asks for {absent[0]!r} in {str(column)!r}, and no row of {table.origin} has "
                f"that: use one of {commonest}."
            )
        folded = {value.casefold() for value in wanted}
        kept = [
            keep and any(value.casefold() in folded for value in cell)
            for keep, cell in zip(kept, cells, strict=True)
        ]
    if conditions and not any(kept):
        names = " and ".join(repr(str(column)) for column in conditions)
        raise UserError(
            f"No row of {table.origin} meets all of dataset.where: drop the condition on one of {names}."
        )
    return kept


def _values(table: Table, column: Column, row: Record) -> tuple[str, ...]:
    """The cell's value, or each of a list's. They are read as answers are, so 1.0 is also 1."""
    place, cells = row
    try:
        return as_answers(column.value(cells)) or ("",)
    except ValueError as error:
        raise UserError(
            f"{table.origin}, {place}: {str(column)!r} {error}. dataset.where needs a column of plain values."
        ) from None
