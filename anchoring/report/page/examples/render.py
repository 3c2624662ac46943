"""Putting every job's examples into one page of bounded size."""

from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from anchoring.errors import UserError
from anchoring.report import words
from anchoring.report.page.examples.data import JobExamples
from anchoring.report.page.samples import sample
from anchoring.report.page.templates import fill
from anchoring.report.tables.catalogue import JOB, KNOCKOUT, Entry
from anchoring.report.tables.folders import Sources
from anchoring.report.tables.saved_job import SavedJob
from anchoring.store.jobs import JobFolder, Result

MOST_BYTES = 80_000_000
"""For the data of all jobs, which get equal shares. A job that needs more shows a random sample."""
MOST_EXAMPLES = 20_000
"""For one job, so that searching and sorting stay quick."""


def examples_page(sources: Sources) -> str | None:
    """None if no job's examples are at hand, as in an export."""
    tables = sources.tables
    answered = set(tables.frames["jobs"]["job"]) if "jobs" in tables else set()
    present = [name for name in sources.jobs if name in answered]
    jobs, absent = [], []
    for name, entry in tables.jobs.items():
        try:
            if name not in present:
                raise UserError(entry.reason or "its folder in jobs/ is not here")
            data = _packed(_read(sources, name), MOST_BYTES // len(present))
            jobs.append({"name": name, "title": tables.title(entry), "data": data})
        except UserError as error:
            absent.append(f"{tables.title(entry)}: {error}")
    if not jobs:
        return None
    return fill(
        "examples/examples.html.jinja",
        "examples/examples.js",
        name=sources.manifest["name"],
        jobs=jobs,
        absent=absent,
        source_names=list(words.SOURCES.values()),
    )


def _read(sources: Sources, name: str) -> JobExamples:
    """Only results that are in the tables: the report names the others as missing."""
    entries = [e for e in sources.tables.entries.values() if (e.job, e.state) == (name, "done")]
    copies = sources.copies[name]
    cells = [one for e in entries if e.kind == KNOCKOUT for one in _saved(copies, e)]
    studies = [one for e in entries if e.kind not in (JOB, KNOCKOUT) for one in _saved(copies, e)]
    return JobExamples.read(SavedJob(copies[0]), cells, studies)


def _saved(copies: list[JobFolder], entry: Entry) -> list[Result]:
    """The result in the first folder that has it. There is none if it came from an export."""
    results = [(folder.effect if entry.kind == KNOCKOUT else folder.study)(entry.result) for folder in copies]
    return [result for result in results if result.done][:1]


def _packed(job: JobExamples, room: int) -> Markup:
    """JSON of as many examples as fit into `room` bytes. It has no `<`, so no text can end its element."""
    count = min(len(job.examples), MOST_EXAMPLES)
    while True:
        data = job.pack(sample(job.examples, count))
        text = htmlsafe_json_dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        if (size := len(text.encode())) <= room or count <= 1:
            return text
        count = max(1, int(0.97 * count * room / size))
