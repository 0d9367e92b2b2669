"""Assumptions, warnings and repairs, with codes that programs can test instead of the wording."""

import msgspec


class Diagnostic(msgspec.Struct, frozen=True):
    """An assumption made while reading a scan, or a warning about it.

    Attributes
    ----------
    code : str
        A stable identifier in snake case, such as ``"repeats_averaged"``.
    message : str
        The human-readable text, which holds no patient identifier.
    """

    code: str
    message: str


class Repair(msgspec.Struct, frozen=True):
    """A correction that was applied to a scan before reconstruction.

    Attributes
    ----------
    code : str
        A stable identifier in snake case, such as ``"spikes_removed"``.
    message : str
        The human-readable text, which holds no patient identifier.
    details : dict
        The measured values, such as ``{"sample_count": 3}``. The keys depend on `code`.
    """

    code: str
    message: str
    details: dict[str, int | float | str | list[int | float]] = {}
