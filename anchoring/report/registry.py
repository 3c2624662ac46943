"""The report's sections, figures and tables, read from the registered studies in their order."""

from anchoring import plugins
from anchoring.errors import UserError
from anchoring.report import contract
from anchoring.report.section import Chart, Section
from anchoring.report.tables import overview
from anchoring.report.tables.catalogue import CLAIMS, INDEX


def sections() -> dict[str, Section]:
    """Each study's section, by the study's name. Those in `faults` are left out."""
    return _load()[0]


def faults() -> dict[str, str]:
    """For each study whose section cannot be used, the reason."""
    return _load()[1]


def charts() -> list[Chart]:
    """Every section's figures, in the report's order."""
    return [chart for section in sections().values() for chart in section.charts]


def study_of(chart: Chart) -> str:
    return next(study for study, section in sections().items() if chart in section.charts)


def table_names() -> list[str]:
    """The tables that are built from saved results, without the summaries over seeds, claims and index."""
    return [*overview.TABLES, *(name for section in sections().values() for name in section.tables)]


def _load() -> tuple[dict[str, Section], dict[str, str]]:
    """The usable sections, and the others' faults. Not cached, since a notebook can add a study."""
    usable, problems = dict[str, Section](), dict[str, str]()
    tables, figures = [*contract.with_seed_tables(overview.TABLES), CLAIMS, INDEX], list[str]()
    for study in plugins.studies():
        try:
            with contract.section_errors(study.name, "load"):
                if (section := study.load_section()) is None:
                    continue
                if not study.builtin:  # a test checks those
                    contract.check_section(study.name, section, tables, figures)
        except UserError as error:
            problems[study.name] = str(error)
            continue
        usable[study.name] = section
        tables += contract.with_seed_tables(section.tables)
        figures += [chart.name for chart in section.charts]
    return usable, problems
