"""The options that change how a scan is enhanced, as one immutable value."""

import msgspec


class EnhanceOptions(msgspec.Struct, frozen=True, kw_only=True):
    """The keyword arguments of `ksurf.enhance` that apply after a scan is read; that function documents them.

    Batches, cluster tasks and methods receive the struct whole, the result cache hashes it, and the record stores it.
    So a new field needs a default, a JSON type and no patient identifier.
    """

    keep_contrast: bool = False
    resolution: tuple[float, float, float] | None = None
    repair: bool = True


DEFAULT_OPTIONS = EnhanceOptions()
