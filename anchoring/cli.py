"""The `anchoring` command: arguments in, exit code out. Each command imports only what it needs."""

import argparse
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from anchoring.errors import UserError
from anchoring.sweep.console import complain, logging_to_console
from anchoring.sweep.imports import without_gc

if TYPE_CHECKING:
    from anchoring.sweep.compose.grid import Grid

_USAGE = """anchoring [-m] [--dry-run] [key=value ...]
       anchoring doctor [-m] [key=value ...]
       anchoring prefetch [-m] [key=value ...]
       anchoring status DIR
       anchoring cancel DIR
       anchoring plot DIR [DIR ...] [plot.key=value ...]
       anchoring export DIR [DIR ...] DEST [--add] [--per-example]
       anchoring answers DIR FILE
       anchoring detect DIR FILE"""

_EXAMPLES = """examples:
  anchoring experiment=demo
  anchoring -m model=smollm2_135m,smollm2_360m anchor=question,random layers=all,late
  anchoring experiment=llama launcher=slurm launcher.partition=gpu --dry-run

`anchoring --cfg job` lists every key, and `anchoring COMMAND --help` explains a command."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see `{self.prog} --help`.")


def main(argv: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else argv
    command = _COMMANDS.get(arguments[0]) if arguments else None
    try:
        with logging_to_console():
            code = command(arguments[1:]) if command else _run(arguments)
        sys.stdout.flush()
    except UserError as error:
        complain(str(error))
        return 1
    except KeyboardInterrupt:
        print("\nInterrupted. The same command carries on from here.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as with `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        if not error.filename:
            raise
        complain(f"Cannot use {error.filename}: {error.strerror}.")
        return 1
    return code


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib's raises on ~ of no user)


def _parser(command: str, description: str | None) -> _Parser:
    return _Parser(prog=f"anchoring {command}", description=description, allow_abbrev=False)


def _add_grid_arguments(parser: _Parser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="a config key or group")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over a,b,c, range() and glob()")
    parser.add_argument("-cd", "--config-dir", type=_path, metavar="DIR", help="a folder of your own YAML")


def _grids(options: argparse.Namespace) -> "list[Grid]":
    from anchoring.sweep.compose.grid import expand

    return expand(options.overrides, multirun=options.multirun, config_dir=options.config_dir)


def _run(arguments: list[str]) -> int:
    parser = _Parser(
        prog="anchoring",
        usage=_USAGE,
        description="Measure how language models encode the truth of their own answers.",
        add_help=False,
        allow_abbrev=False,
    )
    _add_grid_arguments(parser)
    parser.add_argument("--dry-run", action="store_true", help="show the jobs and their needs; run nothing")
    parser.add_argument("-c", "--cfg", choices=["job"], help="show the config; run nothing")

    parser.add_argument("-h", "--help", action="store_true", help="show this text")
    options = parser.parse_intermixed_args(arguments)
    if options.help or options.cfg or options.dry_run:
        with without_gc():
            return _show(parser, options)
    from anchoring.sweep.launch import launch

    return max(launch(grid) for grid in _grids(options))


def _show(parser: _Parser, options: argparse.Namespace) -> int:
    if options.help:
        print(f"{parser.format_help()}\n{_groups_help(options.config_dir)}\n\n{_EXAMPLES}")
        return 0
    from anchoring.sweep.launch import launch, show_config

    if options.cfg:
        print(show_config(_grids(options)), end="")
        return 0
    return max(launch(grid, dry_run=True) for grid in _grids(options))


def _groups_help(config_dir: Path | None) -> str:
    from textwrap import fill

    from anchoring.sweep.compose.presets import list_groups

    lines = [
        fill(f"{group}: {', '.join(options)}", 100, initial_indent="  ", subsequent_indent="      ")
        for group, options in list_groups(config_dir).items()
        if options
    ]
    return "\n".join(["config groups (group=option):", *lines])


def _doctor(arguments: list[str]) -> int:
    """Check that this machine, or with launcher=slurm a compute node, can run a sweep with these settings."""
    parser = _parser("doctor", _doctor.__doc__)
    _add_grid_arguments(parser)
    options = parser.parse_intermixed_args(arguments)
    from anchoring.doctor.command import doctor

    return doctor([point for grid in _grids(options) for point in grid.points])


def _prefetch(arguments: list[str]) -> int:
    """Download a sweep's models and data sets, for compute nodes with no network."""
    parser = _parser("prefetch", _prefetch.__doc__)
    _add_grid_arguments(parser)
    options = parser.parse_intermixed_args(arguments)
    from anchoring.sweep.launch import prefetch
    from anchoring.sweep.plan import make_plan

    return max(prefetch(make_plan(grid)) for grid in _grids(options))


def _status(arguments: list[str]) -> int:
    """Show each job of a sweep as queued, running, done or failed."""
    parser = _parser("status", _status.__doc__)
    parser.add_argument("sweep", type=_path, metavar="DIR")
    options = parser.parse_args(arguments)
    from anchoring.store.sweeps import SweepFolder
    from anchoring.sweep.status import ask_slurm, describe

    sweep = SweepFolder(options.sweep)
    print(describe(sweep, ask_slurm(sweep)))
    return 0


def _cancel(arguments: list[str]) -> int:
    """Cancel a sweep's SLURM jobs. What they have finished is kept."""
    parser = _parser("cancel", _cancel.__doc__)
    parser.add_argument("sweep", type=_path, metavar="DIR")
    options = parser.parse_args(arguments)
    from anchoring.store.sweeps import SweepFolder
    from anchoring.sweep.control import cancel

    print(cancel(SweepFolder(options.sweep)))
    return 0


def _plot(arguments: list[str]) -> int:
    """Rebuild the tables, figures and report of one or more sweeps from their saved files."""
    parser = _parser("plot", _plot.__doc__)
    parser.add_argument("items", nargs="+", metavar="DIR|key=value", help="folders; plot.* and wandb.* keys")
    items = parser.parse_args(arguments).items
    from anchoring.sweep.reduce import replot

    overrides = [
        item
        for item in items
        if re.match(r"[+~]*[\w.-]+=|~(plot|wandb)\b", item) and not os.path.isdir(item)  # noqa: PTH112
    ]
    if not (folders := [_path(item) for item in items if item not in overrides]):
        parser.error("name a sweep's folder, such as outputs/demo")
    return replot(folders, overrides)


def _export(arguments: list[str]) -> int:
    """Write a folder to share: a sweep's tables, figures and report, without questions or paths."""
    parser = _parser("export", _export.__doc__)
    parser.add_argument("sweeps", nargs="+", type=_path, metavar="DIR", help="sweeps or exports to merge")
    parser.add_argument("destination", type=_path, metavar="DEST")
    parser.add_argument("--add", action="store_true", help="keep the results of an earlier export in DEST")
    parser.add_argument("--per-example", action="store_true", help="add each example's numbers, with no text")
    options = parser.parse_intermixed_args(arguments)
    from anchoring.report.export import export

    export(options.sweeps, options.destination, add=options.add, per_example=options.per_example)
    print(f"Exported to {options.destination}")
    return 0


def _answers(arguments: list[str]) -> int:
    """Write a job's answers, grades and phrases as a file that dataset=file reads back after editing."""
    parser = _parser("answers", _answers.__doc__)
    parser.add_argument("sweep", type=_path, metavar="DIR")
    parser.add_argument("target", type=_path, metavar="FILE", help="a new .csv or .jsonl file")
    parser.add_argument("--job", metavar="TEXT", help="part of the job's name, if the sweep has several")
    options = parser.parse_args(arguments)
    from anchoring.sweep.answers import write_answers

    print(write_answers(options.sweep, options.target, options.job))
    return 0


def _detect(arguments: list[str]) -> int:
    """Answer new questions, each with the probability that the answer is right, by a sweep's detector."""
    parser = _parser("detect", _detect.__doc__)
    parser.add_argument("sweep", type=_path, metavar="DIR")
    parser.add_argument("questions", type=_path, metavar="FILE")
    parser.add_argument("--job", metavar="TEXT", help="part of the job's name, if the sweep has several")
    parser.add_argument("--detector", metavar="NAME", help="which of the saved detectors to use")
    parser.add_argument("--output", type=_path, metavar="FILE", help="the .csv file to write")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--model", metavar="ID_OR_FOLDER", help="where the detector's model is now")
    parser.add_argument("--question-column", metavar="C", help="the column that holds the questions")
    parser.add_argument("--response-column", metavar="C", help="score the answers in this column")
    parser.add_argument("--exact-answer-column", metavar="C", help="score this phrase of each response")
    parser.add_argument("--context-column", metavar="C", help="the column that holds the passages")
    parser.add_argument("--encoding", metavar="NAME", help="the file's code page, such as cp1250")
    options = vars(parser.parse_args(arguments))
    from anchoring.detection.command import detect_file

    print(detect_file(options.pop("sweep"), options.pop("questions"), **options))
    return 0


_COMMANDS: dict[str, Callable[[list[str]], int]] = {
    "doctor": _doctor,
    "prefetch": _prefetch,
    "status": _status,
    "cancel": _cancel,
    "plot": _plot,
    "export": _export,
    "answers": _answers,
    "detect": _detect,
}
