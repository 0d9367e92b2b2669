"""One series of a DICOM study, as `select="all"` lists it."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Series:
    """`name`, such as "series-2", and `skip_cause` identify no patient. The other fields may.

    `paths` are the series' files, and empty within an archive. Series with an equal `fusion_key` have one patient,
    study and contrast; it is None if the contrast is unknown.
    """

    name: str
    identity: tuple[str, ...] = field(default=(), repr=False)
    paths: tuple[Path, ...] = field(default=(), repr=False)
    skip_cause: str = ""
    fusion_key: tuple[str, ...] | None = field(default=None, repr=False)
