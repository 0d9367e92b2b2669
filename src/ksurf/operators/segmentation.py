"""Foreground and brain masks, by thresholding and mathematical morphology.

- `segment_brain`: brain extraction from a high-field T1-weighted image.
- `segment_brain_in_plane`: the brain in a thin slab of a normalized, enhanced image.
- `segment_foreground`: everything inside the head's outline, in a normalized low-field image.
- `segment_interior`: the part of a foreground mask that is far from the scalp.
- `FOREGROUND_THRESHOLD`: a simple threshold, where a coarse mask is enough.
"""

import numpy as np
import scipy  # loads `ndimage`, which is slow to import, on first use

from ksurf.core.errors import KsurfError
from ksurf.operators.in_plane_depth import compute_in_plane_depth

FOREGROUND_THRESHOLD = 0.4  # in units of the intensity scale
OUTLINE_THRESHOLD = 0.12  # above the background, in units of the intensity scale
MIN_INTERIOR_DEPTH_FRACTION = 0.35
MAX_SLAB_BRAIN_INTENSITY = 1.6  # in units of the intensity scale
MIN_COMPONENT_SIZE_RATIO = 0.3

OPENING_RADIUS_MM = 4.5  # bridges from the brain to the scalp and the eyes are thinner than twice this
CLOSING_RADIUS_MM = 9.0  # sulci and cisterns are narrower than twice this
COARSE_VOXEL_MM = 2.0
OTSU_CLIP_PERCENTILE = 98
WHITE_MATTER_PERCENTILE = 80  # of the inner half of the head, by depth
# Intensities relative to white matter.
MIN_CORE_INTENSITY = 0.52
MIN_BRAIN_INTENSITY = 0.2
MAX_BRAIN_INTENSITY = 1.4
SCALP_DEPTH_MM = 6.0
MAX_CORTEX_DISTANCE_MM = 22.0  # from the core
CLEANUP_RADIUS_MM = 3.0
MAX_BRAIN_FRACTION = 0.6  # of the volume of a head that is not skull-stripped
MIN_STRIPPED_ZERO_FRACTION = 0.2
UPSAMPLING_THRESHOLD = 0.4


def keep_largest_component(mask: np.ndarray) -> np.ndarray:
    labels, component_count = scipy.ndimage.label(mask)
    if not component_count:
        raise KsurfError("no brain was found in the image. Supply a T1-weighted head scan, or add a brain mask file.")
    return labels == 1 + np.argmax(np.bincount(labels.ravel())[1:])


def compute_depth_mm(mask: np.ndarray, voxel_mm: float) -> np.ndarray:
    """Return each voxel's distance from the complement of `mask`, which includes the outside of the array."""
    return scipy.ndimage.distance_transform_edt(np.pad(mask, 1), sampling=voxel_mm)[1:-1, 1:-1, 1:-1]


def compute_distance_mm(mask: np.ndarray, voxel_mm: float) -> np.ndarray:
    """Return each voxel's distance from `mask`."""
    return scipy.ndimage.distance_transform_edt(~mask, sampling=voxel_mm)


def close_mask(mask: np.ndarray, radius_mm: float, voxel_mm: float) -> np.ndarray:
    """Return the morphological closing of `mask` by a ball, with its holes filled."""
    margin = int(radius_mm / voxel_mm) + 2
    dilated = scipy.ndimage.binary_fill_holes(compute_distance_mm(np.pad(mask, margin), voxel_mm) <= radius_mm)
    return (compute_depth_mm(dilated, voxel_mm) > radius_mm)[margin:-margin, margin:-margin, margin:-margin]


def segment_interior(foreground: np.ndarray, pixel_mm: list[float]) -> np.ndarray:
    """Return the voxels that are deep inside `foreground` (x, y, slice); all of them if it is empty."""
    depth = compute_in_plane_depth(foreground, pixel_mm)
    return depth >= MIN_INTERIOR_DEPTH_FRACTION * depth.max()


def segment_foreground(image: np.ndarray) -> np.ndarray:
    """Threshold a smoothed, normalized, background-subtracted `image` (x, y, z), and fill the holes of each plane."""
    in_plane_structure = scipy.ndimage.generate_binary_structure(2, 1)[..., None]
    return scipy.ndimage.binary_fill_holes(image > OUTLINE_THRESHOLD, in_plane_structure)


def segment_brain_in_plane(image: np.ndarray, pixel_mm: float) -> np.ndarray:
    """Return the largest components that are thicker than a scalp, with their sulci; all voxels if there is none."""
    from skimage.morphology import disk  # slow to import

    opening_element = disk(round(OPENING_RADIUS_MM / pixel_mm))[..., None]
    closing_element = disk(round(CLOSING_RADIUS_MM / pixel_mm))[..., None]
    tissue = scipy.ndimage.binary_opening(
        (image > FOREGROUND_THRESHOLD) & (image < MAX_SLAB_BRAIN_INTENSITY), opening_element
    )
    if not tissue.any():
        return np.ones_like(tissue)
    # The hemispheres can be disconnected, so components of nearly the largest size are kept too.
    labels = scipy.ndimage.label(tissue)[0]
    sizes = np.bincount(labels.ravel(), tissue.ravel())
    tissue = (sizes > MIN_COMPONENT_SIZE_RATIO * sizes.max())[labels]
    dilated = scipy.ndimage.binary_dilation(tissue, disk(1)[..., None])
    return compute_in_plane_depth(dilated | scipy.ndimage.binary_closing(tissue, closing_element), [pixel_mm] * 2) > 0


def segment_brain(image: np.ndarray, voxel_mm: float) -> np.ndarray:
    """Return the brain mask of an isotropic T1-weighted `image`. For a skull-stripped one, its nonzero region."""
    from skimage.filters import threshold_otsu  # slow to import, and not needed to enhance a scan

    stride = max(1, round(COARSE_VOXEL_MM / voxel_mm))
    coarse_mm = stride * voxel_mm
    coarse = scipy.ndimage.gaussian_filter(image, stride / 3)[::stride, ::stride, ::stride]
    threshold = threshold_otsu(np.minimum(coarse, np.percentile(coarse, OTSU_CLIP_PERCENTILE))) / 2
    foreground = keep_largest_component(close_mask(coarse > threshold, CLOSING_RADIUS_MM, coarse_mm))
    depth = compute_depth_mm(foreground, coarse_mm)
    brain = _extract_brain(coarse, depth, coarse_mm)
    if brain.sum() > MAX_BRAIN_FRACTION * foreground.sum() and (image == 0).mean() > MIN_STRIPPED_ZERO_FRACTION:
        return scipy.ndimage.binary_fill_holes(image > 0)
    blurred = scipy.ndimage.gaussian_filter(brain.astype(np.float32), 1)
    upsampled = scipy.ndimage.affine_transform(blurred, [1 / stride] * 3, output_shape=image.shape, order=1)
    return upsampled > UPSAMPLING_THRESHOLD


def _extract_brain(image: np.ndarray, depth_mm: np.ndarray, voxel_mm: float) -> np.ndarray:
    """Watershed segmentation from two markers, the brain's core and the scalp, whose basins meet in the dark skull."""
    from skimage.segmentation import watershed

    white_matter = np.percentile(image[depth_mm > 0.5 * depth_mm.max()], WHITE_MATTER_PERCENTILE)
    tissue = (image > MIN_CORE_INTENSITY * white_matter) & (image < MAX_BRAIN_INTENSITY * white_matter)
    core = keep_largest_component(compute_depth_mm(tissue, voxel_mm) > OPENING_RADIUS_MM)
    core_distance_mm = compute_distance_mm(close_mask(core, CLOSING_RADIUS_MM, voxel_mm), voxel_mm)
    is_outside = (depth_mm < SCALP_DEPTH_MM) | (core_distance_mm > MAX_CORTEX_DISTANCE_MM)
    is_outside |= (image > MAX_BRAIN_INTENSITY * white_matter) | (image < MIN_BRAIN_INTENSITY * white_matter)
    basin = watershed(-image, np.where(core, 1, 2 * is_outside)) == 1
    eroded = keep_largest_component(compute_depth_mm(basin, voxel_mm) > CLEANUP_RADIUS_MM)
    return compute_distance_mm(close_mask(eroded, CLOSING_RADIUS_MM, voxel_mm), voxel_mm) < CLEANUP_RADIUS_MM
