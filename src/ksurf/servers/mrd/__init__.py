"""The MRD server: the ISMRMRD streaming protocol."""

import warnings

with warnings.catch_warnings(record=True):  # the import turns on deprecation warnings, and then causes some
    import ismrmrd  # noqa: F401
