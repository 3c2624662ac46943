"""How a probe's output changes under an intervention. Both arguments are P(correct), as arrays or series."""

from typing import Any

import numpy as np


def flipped(p_clean: Any, p_cut: Any) -> Any:
    """Whether the probe's verdict changed."""
    return (p_clean > 0.5) != (p_cut > 0.5)


def delta_p(p_clean: Any, p_cut: Any) -> Any:
    """The change, in points, in the probability of the class predicted on the clean input."""
    return 100 * np.where(p_clean > 0.5, p_cut - p_clean, p_clean - p_cut)
