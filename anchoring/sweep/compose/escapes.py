r"""Line breaks and tabs that are typed as `\n` and `\t` in a prompt.

They are read once, as the config is composed. Saved settings hold the text itself, and are not read this way.
"""

import re

KEYS = ("prompt.template", "prompt.system", "prompt.user", "dataset.answer_separator")
"""The settings in which a backslash can start an escape. In a path, it never does."""

_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t"}
_LATEX_WITH_N = (
    *("nabla", "natural", "ncong", "nearrow", "neg", "neq", "newcommand", "newline", "newpage", "nexists"),
    *("ngeq", "ngtr", "nicefrac", "nleq", "nless", "nmid", "noindent", "nolimits", "nonumber", "norm"),
    *("normalsize", "not", "notag", "notin", "nparallel", "nrightarrow", "nsim", "nsubseteq", "nu"),
    *("nsupseteq", "nvdash", "nwarrow"),
    r"n[ei](?![.):])",  # but "\ne.g." and "\ni)" begin a line
)
_ESCAPE = re.compile(
    r"\\(?P<kept>\\[nrt])"
    rf"|\\(?P<letter>(?!(?:{'|'.join(_LATEX_WITH_N)})(?![A-Za-z]))n|[rt](?![a-z]))"
)


def unescape(text: str) -> str:
    r"""The text that was meant. LaTeX such as `\nu` and `\text` stays, and `\\n` is a backslash and an n."""
    return _ESCAPE.sub(lambda match: match["kept"] or _CHARACTERS[match["letter"]], text)


def escape(text: str) -> str:
    """What to type so that `unescape` gives this text."""
    return re.sub(r"\\(?=[nrt])", r"\\\\", text)
