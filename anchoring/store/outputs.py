"""Writing a report's files into a folder that may also hold the user's own.

`.written.json` lists each file that was written there, with its checksum. Only a listed file is ever replaced
or removed, and every conflict is found before anything is written.
"""

import logging
import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from anchoring.errors import UserError
from anchoring.store.io import clear_stale, read_json, sha256, write_bytes, write_json

log = logging.getLogger(__name__)

RECORD = ".written.json"
SET_ASIDE = "edited"
_DRAWN = "figures/.drawn.json"
"""The list of figures in a folder that was written before there was a record."""
_TEXT = (".csv", ".json", ".html", ".svg", ".tex")

Record = dict[str, list[str]]
"""The checksums that each file may have: two while it is being replaced, and otherwise one."""


def replace_outputs(
    folder: Path,
    files: Mapping[str, bytes],
    *,
    remedy: str,
    rebuildable: bool = False,
    keep: Collection[str] = (),
    earlier_tables: Collection[str] = (),
) -> None:
    """Write `files`, and remove those that only an earlier call wrote.

    Args:
        folder: Where to write.
        files: The content of each file, by its path within `folder`, such as `tables/auc.csv`.
        remedy: What to do, besides moving it, if a file of the user's is in the way.
        rebuildable: Whether this is a sweep's own folder, with its `jobs/`. There a file that has changed
            since it was written is moved to `edited/` and written again, which repairs a damaged one.
            Anywhere else it now belongs to the user.
        keep: Earlier files to leave as they are.
        earlier_tables: The paths of the tables that a folder without a record may hold.
    """
    record = _earlier(folder, files, earlier_tables, rebuildable)
    new = {name: [_checksum(name, data)] for name, data in files.items()}
    gone = [name for name in record if name not in files and name not in keep]
    changed = [
        name for name in [*files, *gone] if _differs(folder, name, record.get(name, []) + new.get(name, []))
    ]
    edited = [name for name in changed if rebuildable and name in record and _is_plain(folder / name)]
    blocked = [folder / name for name in changed if name in files and name not in edited]
    parents = {folder / parent for name in files for parent in PurePosixPath(name).parents}
    blocked += sorted(path for path in parents if os.path.lexists(path) and not path.is_dir())
    if blocked:
        raise UserError(
            f"Nothing was written, because anchoring would replace what it did not write, or what has "
            f"changed since: {', '.join(map(str, blocked))}. Move that away, or {remedy}."
        )

    for name in edited:
        _set_aside(folder, name)
    # With both checksums on record, a write that is interrupted leaves no file that looks like the user's.
    write_json(folder / RECORD, record | {name: record.get(name, []) + new[name] for name in new})
    for name, data in files.items():
        write_bytes(folder / name, data)
    for name in gone:
        if name not in changed:
            (folder / name).unlink(missing_ok=True)
    final = {name: record[name] for name in keep if name in record} | new
    write_json(folder / RECORD, dict(sorted(final.items())))
    for subfolder in {PurePosixPath(name).parts[0] for name in files if "/" in name}:
        clear_stale(folder / subfolder)


def read_record(folder: Path) -> Record | None:
    """None if the folder has no record."""
    if not (path := folder / RECORD).exists():
        return None
    with suppress(UserError):
        record = read_json(path)
        if isinstance(record, dict) and all(_is_entry(*entry) for entry in record.items()):
            return record
    raise UserError(f"{path} is damaged: restore it, or delete it to go on without its checksums.")


def verified(folder: Path, names: Collection[str]) -> list[str]:
    """Those of `names` that were written in `folder`. Raises `UserError` if one is lost or has changed."""
    if (record := read_record(folder)) is None:
        return [name for name in names if (folder / name).exists()]
    listed = [name for name in names if name in record]
    for name in listed:
        if not (folder / name).exists() or _differs(folder, name, record[name]):
            state = "is damaged or was edited" if (folder / name).exists() else "is missing"
            raise UserError(
                f"{folder / name} {state}: restore it, or make it again from the folder that has jobs/, "
                f"with any plug-in loaded. To use the folder as it is, delete {folder / RECORD}."
            )
    return listed


def _earlier(folder: Path, files: Collection[str], tables: Collection[str], rebuildable: bool) -> Record:
    """The record. Where there is none, an earlier report's files are recognised by their content."""
    try:
        if (record := read_record(folder)) is not None:
            return record
    except UserError:
        if not rebuildable:
            raise
    if not (folder / "sweep.json").is_file():
        return {}
    found = {}
    for name in {*files, *tables, "sweep.json", "tables/plugins.json", *_drawn(folder)}:
        if _is_plain(folder / name) and _looks_ours(folder, name, data := (folder / name).read_bytes()):
            found[name] = [_checksum(name, data)]
    # Beside an earlier report, the rest may be damaged files of that report: they are set aside.
    # LaTeX files and examples.html are not presumed to be, since no release without a record wrote them.
    newer = (".tex", "examples.html")
    presumed = [name for name in files if rebuildable and found and not name.endswith(newer)]
    return {name: [] for name in presumed} | found


def _looks_ours(folder: Path, name: str, data: bytes) -> bool:
    if name.endswith(".csv"):
        return re.match(rb"model,dataset,[^\n]*(job,result|band_low,band_high)\r?\n", data) is not None
    if name.endswith(".tex"):
        return data.startswith(b"% Written by anchoring.")
    if name in ("report.html", "examples.html"):
        return f": anchoring {name.removesuffix('.html')}</title>".encode() in data
    if name == "sweep.json":
        return re.search(rb'"copy": "(plot|export)"', data) is not None
    if name == "tables/plugins.json":
        return b'"module":' in data
    return name in _drawn(folder)


def _drawn(folder: Path) -> list[str]:
    with suppress(UserError, TypeError):
        names = [f"figures/{name}" for name in read_json(folder / _DRAWN)]
        return [_DRAWN, *filter(_is_inside, names)]
    return []


def _is_entry(name: str, checksums: object) -> bool:
    return _is_inside(name) and isinstance(checksums, list) and all(isinstance(c, str) for c in checksums)


def _is_inside(name: str) -> bool:
    """Folders are shared, so a list in one must not lead out of it."""
    path = PurePosixPath(name)
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts and "\0" not in name


def _is_plain(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _differs(folder: Path, name: str, checksums: list[str]) -> bool:
    """Whether something is at `name` that has none of these checksums."""
    if not os.path.lexists(path := folder / name):
        return False
    try:
        return _checksum(name, path.read_bytes()) not in checksums
    except OSError:  # a folder, a broken link, or another user's file
        return True


def _checksum(name: str, data: bytes) -> str:
    """Line endings do not count, since git changes them when it checks text out on Windows."""
    return sha256(data.replace(b"\r\n", b"\n") if name.endswith(_TEXT) else data)


def _set_aside(folder: Path, name: str) -> None:
    data, place = (folder / name).read_bytes(), folder / SET_ASIDE / name
    place = place.with_stem(f"{place.stem}-{sha256(data)[:8]}")
    write_bytes(place, data)
    (folder / name).unlink()
    log.warning("%s was edited or damaged since it was written. It is kept as %s.", folder / name, place)
