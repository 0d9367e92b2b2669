"""Detection of head motion, from four measures that respond to different orders of the phase-encode lines."""

from ksurf.core.diagnostics import Diagnostic
from ksurf.flags.double_image import measure_double_image
from ksurf.flags.finding import Finding
from ksurf.flags.ghosts import measure_ghost_level
from ksurf.flags.half_spaces import compare_half_spaces
from ksurf.flags.scan_images import ScanImages

LIMITS = {"half_space_mismatch": 0.03, "half_space_asymmetry": 0.1, "double_image": 0.09, "ghost_level": 0.04}
# The halves of undersampled k-space have different aliasing.
UNDERSAMPLED_LIMITS = LIMITS | {"half_space_mismatch": 0.15, "half_space_asymmetry": 0.15}
SYMPTOMS = {
    "half_space_mismatch": "the two halves of k-space show the head in different positions",
    "half_space_asymmetry": "the two halves of k-space show the head in different slices",
    "double_image": "the image shows the head in two positions",
    "ghost_level": "the air has ghosts along one axis, which zero-filled undersampling also causes",
}


def detect_motion(images: ScanImages) -> Finding:
    measures = {}
    if images.coil_images is not None:
        measures["half_space_mismatch"], measures["half_space_asymmetry"] = compare_half_spaces(
            images, images.coil_images
        )
    else:
        measures["double_image"] = measure_double_image(images)
    if not images.is_undersampled:
        measures["ghost_level"] = measure_ghost_level(images)
    limits = UNDERSAMPLED_LIMITS if images.is_undersampled else LIMITS
    symptoms = [SYMPTOMS[name] for name, value in measures.items() if value > limits[name]]
    if not symptoms:
        return Finding(measures)
    message = (
        f"The head probably moved during the scan: {symptoms[0]}. The result may show the artifacts as anatomy, "
        "and its uncertainty does not cover them. Repeat the scan if you can."
    )
    return Finding(measures, Diagnostic("motion", message))
