"""The outcome of one defect detector."""

from dataclasses import dataclass, field

from ksurf.core.diagnostics import Diagnostic
from ksurf.core.geometry import Volume


@dataclass(frozen=True, eq=False)
class Finding:
    """A detector's `measures`, which it gives for a sound scan too, and its `warning` if one exceeds its limit."""

    measures: dict[str, float] = field(default_factory=dict)
    warning: Diagnostic | None = None
    unreliable_region: Volume | None = None  # a Boolean mask, for a local defect
