"""The names of the image contrasts that ksurf distinguishes."""

from typing import Literal, get_args

from ksurf.core.errors import KsurfError

ContrastName = Literal["T1w", "T2w", "FLAIR"]
CONTRAST_NAMES: tuple[ContrastName, ...] = get_args(ContrastName)
# Contrasts that ksurf recognizes in a header or a file name, but is not trained on.
OtherContrastName = Literal["DWI", "ADC", "PD", "T2*", "SWI", "STIR", "DIR", "bSSFP", "BOLD", "ASL", "MRA", "map"]
ContrastSource = Literal["option", "header", "sidecar", "file name", "timing", "simulation"]

UNKNOWN_CONTRAST = "unknown"


def parse_contrast(text: str) -> ContrastName | None:
    """Return the contrast that `text` names in any letter case, with or without the "w"; None for "unknown"."""
    spelling = str(text).strip().lower()
    if spelling == UNKNOWN_CONTRAST:
        return None
    for name in CONTRAST_NAMES:
        if spelling in (name.lower(), name.lower().removesuffix("w")):
            return name
    raise KsurfError(f"`contrast` must be {', '.join(CONTRAST_NAMES)} or {UNKNOWN_CONTRAST}, got {text!r}.")
