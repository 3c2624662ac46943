"""Writing a report's files into a folder that may also hold the user's files.

`.written.json` lists each file that a report wrote there, with its checksum. Only a listed file is ever
replaced or removed, and every conflict is found before anything is written.
"""

import logging
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from anchoring.errors import UserError
from anchoring.store import migrations
from anchoring.store.io import clear_stale, read_json, sha256, write_bytes, write_json

log = logging.getLogger(__name__)

RECORD = ".written.json"
_EDITED = "edited"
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
) -> None:
    """Write `files`, and remove those that only an earlier call wrote.

    Args:
        folder: Where to write.
        files: The content of each file, by its path within `folder`, such as `tables/auc.csv`.
        remedy: What to do, besides moving it, if a file of the user's is in the way.
        rebuildable: Whether the folder has the `jobs/` that the files are made from. There a file that has
            changed since it was written is moved to `edited/` and written again, which repairs a damaged one.
            Anywhere else it now belongs to the user.
        keep: Earlier files to leave as they are.
    """
    old = _previous_record(folder, files, rebuildable)
    new = {name: [_checksum(name, data)] for name, data in files.items()}
    either = old | {name: old.get(name, []) + new[name] for name in new}
    obsolete = [name for name in old if name not in files and name not in keep]
    changed = [name for name in [*files, *obsolete] if _differs(folder, name, either[name])]
    edited = [name for name in changed if rebuildable and name in old and _is_regular_file(folder / name)]

    in_the_way = [folder / name for name in changed if name in files and name not in edited]
    subfolders = sorted({folder / parent for name in files for parent in PurePosixPath(name).parents})
    in_the_way += [path for path in subfolders if os.path.lexists(path) and not path.is_dir()]
    if in_the_way:
        raise UserError(
            f"Nothing was written, because anchoring would replace what it did not write, or what has "
            f"changed since: {', '.join(map(str, in_the_way))}. Move that away, or {remedy}."
        )

    for name in edited:
        _move_to_edited(folder, name)
    # Record both checksums first, so that no file is taken for the user's if the writing is interrupted.
    write_json(folder / RECORD, either)
    for name, data in files.items():
        write_bytes(folder / name, data)
    for name in obsolete:
        if name not in changed:
            (folder / name).unlink(missing_ok=True)
    final = {name: old[name] for name in keep if name in old} | new
    write_json(folder / RECORD, dict(sorted(final.items())))
    for subfolder in {PurePosixPath(name).parts[0] for name in files if "/" in name}:
        clear_stale(folder / subfolder)


def read_record(folder: Path) -> Record | None:
    """The folder's `.written.json`, or None if it has none."""
    if not (path := folder / RECORD).exists():
        return None
    with suppress(UserError):
        record = read_json(path)
        if isinstance(record, dict) and all(_is_valid_entry(*entry) for entry in record.items()):
            return record
    raise UserError(f"{path} is damaged: restore it, or delete it to go on without its checksums.")


def verified(folder: Path, names: Collection[str]) -> list[str]:
    """Those of `names` that a report wrote in `folder`. Raises `UserError` if one is lost or has changed.

    Without a record nothing can be checked, and those that exist are returned.
    """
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


def _previous_record(folder: Path, names: Collection[str], rebuildable: bool) -> Record:
    """What the last report wrote. Without a usable record, its files are recognised by their content."""
    try:
        if (record := read_record(folder)) is not None:
            return record
    except UserError:
        if not rebuildable:
            raise
    recognised, perhaps_damaged = migrations.unlisted_outputs(folder, names)
    record = {name: [] for name in perhaps_damaged if rebuildable}  # with no checksum, they go to `edited/`
    for name in recognised:
        if _is_regular_file(folder / name):
            record[name] = [_checksum(name, (folder / name).read_bytes())]
    return record


def _is_valid_entry(name: str, checksums: object) -> bool:
    """A record may come from someone else, so its names must not lead out of the folder."""
    path = PurePosixPath(name)
    inside = bool(path.parts) and not path.is_absolute() and ".." not in path.parts and "\0" not in name
    return inside and isinstance(checksums, list) and all(isinstance(one, str) for one in checksums)


def _is_regular_file(path: Path) -> bool:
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


def _move_to_edited(folder: Path, name: str) -> None:
    data, place = (folder / name).read_bytes(), folder / _EDITED / name
    place = place.with_stem(f"{place.stem}-{sha256(data)[:8]}")
    write_bytes(place, data)
    (folder / name).unlink()
    log.warning("%s was edited or damaged since it was written. It is kept as %s.", folder / name, place)
