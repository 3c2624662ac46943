"""The report's section for each study but the knockout. Add a module here, and list its section below."""

from anchoring.report.section import Section
from anchoring.report.sections import answer_only, audit, awareness, boundary, detectors, patching, saliency

SECTIONS: tuple[Section, ...] = tuple(
    module.SECTION for module in (saliency, patching, answer_only, boundary, awareness, audit, detectors)
)
