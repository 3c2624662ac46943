"""Running the lines of `launcher.setup`, so that one that fails stops the job and can be named."""

import shlex
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

_JOB_ID = "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"


def guarded(lines: Sequence[str], logs: Path) -> list[str]:
    """Shell lines that run `lines`. Each is written to a note in `logs` first, which a failure leaves behind.

    `set -e` would not do: the scripts behind `module` and `conda` run commands that fail on purpose.
    """
    if not lines:
        return []
    script = [f"anchoring_note={shlex.quote(str(logs.absolute()))}/{_JOB_ID}_setup.txt"]
    for command in map(shlex.quote, _whole_commands(lines)):
        script += [
            f"printf '%s\\n' {command} > \"$anchoring_note\"",
            f"eval {command}",
            '[ $? = 0 ] || { echo "This line of launcher.setup failed:"; cat "$anchoring_note"; exit 1; }',
        ]
    return [*script, 'rm -f "$anchoring_note"']


def setup_failure(logs: Path, id: str) -> str | None:
    """For a job that has ended: the line at which its setup stopped, with the remedy."""
    try:
        line = " ".join((logs / f"{id}_setup.txt").read_text(errors="replace").split())
    except OSError:
        return None
    return f"The launcher.setup line `{line}` failed: correct it, or end it with `|| true` if it may fail."


def _whole_commands(lines: Sequence[str]) -> Iterator[str]:
    """The lines, with those of one `if` or `for` joined."""
    begun: list[str] = []
    for line in lines:
        begun.append(line)
        text = "\n".join(begun)
        parsed = subprocess.run(["bash", "-n"], input=text.encode(), capture_output=True, check=False)
        if not (parsed.returncode or parsed.stderr or text.endswith("\\")):
            yield text
            begun = []
    if begun:
        yield "\n".join(begun)
