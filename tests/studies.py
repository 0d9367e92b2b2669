"""A small DICOM study: three contrasts and a localizer."""

from tests.phantoms import create_oblique_grid, create_phantom
from tests.writers import create_dicom_slices

DESCRIPTIONS = {2: "T1 AXI", 3: "T2 AXI", 4: "FLAIR AXI"}
LOCALIZER_NUMBER = 1
RESULT_SLICE_COUNT = 20


def create_series(number, description):
    volume = create_phantom(create_oblique_grid((40, 36, 5), (2.0, 2.2, 4.0)))
    volume.data[...] *= 1 + number / 10
    return create_dicom_slices(volume, number, description)


def create_study():
    """Return the instances of all series."""
    descriptions = {LOCALIZER_NUMBER: "Localizer", **DESCRIPTIONS}
    return [image for number, description in descriptions.items() for image in create_series(number, description)]
