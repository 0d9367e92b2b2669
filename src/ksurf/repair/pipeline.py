"""The sequence of repairs that precedes a reconstruction."""

from ksurf.repair.arrays import transform_to_image
from ksurf.repair.centering import center_image
from ksurf.repair.domain import check_domain
from ksurf.repair.interference import remove_interference
from ksurf.repair.non_cartesian import remove_non_cartesian_spikes
from ksurf.repair.repeats import combine_repeats
from ksurf.repair.rounding import mask_rounding_errors
from ksurf.repair.spikes import remove_spikes
from ksurf.scans.scan import Scan


def repair_scan(scan: Scan) -> Scan:
    """Return `scan` without its acquisition defects, on the same grid and in the same units.

    `source.repairs` and `source.warnings` of the result list what was found. A sound scan keeps its values exactly.
    Raises `DomainMismatchError` if the data contradict `scan.fourier`.
    """
    repaired = mask_rounding_errors(combine_repeats(scan))
    if scan.trajectory is not None:
        return remove_non_cartesian_spikes(repaired)
    if scan.repeats is None:
        repaired = remove_spikes(repaired)
    coil_images = transform_to_image(repaired.data, scan.fourier)
    filtered = remove_interference(repaired, coil_images)
    if filtered.data is not repaired.data:
        coil_images = transform_to_image(filtered.data, scan.fourier)
    check_domain(filtered, has_interference=filtered.source.warnings != repaired.source.warnings)
    return center_image(filtered, coil_images)
