"""Display conventions of the preview and the HTML report: orthogonal planes, windowing and the colormap."""

from dataclasses import dataclass

import numpy as np

from ksurf.core.geometry import ROUNDING_OFFSET, AxisTransform, Grid, Volume

HEAT_COLORS = np.array([(0, 0, 6), (70, 15, 110), (170, 45, 105), (240, 115, 55), (252, 205, 110), (255, 255, 225)])
COLORMAP_SIZE = 256
# The top of the color scale, relative to `intensity_scale`. It is fixed so that previews can be compared.
MAX_RELATIVE_UNCERTAINTY = 0.4
CENTROID_STRIDE = 4
# From the centroid along x, y and z, as fractions of the field of view: off the midline and above the skull base.
SLICE_OFFSETS = (0.05, 0, 0.08)
# The gray window. The last two are relative to `intensity_scale`.
BLACK_PERCENTILE = 5
WHITE_PERCENTILE = 99
WHITE_HEADROOM = 1.1
NEGATIVE_BACKGROUND_THRESHOLD = -0.2
MIN_WINDOW_WIDTH = 1.6

type Window = tuple[float, float]


@dataclass(frozen=True)
class Plane:
    """A plane normal to the RAS axis `axis`. Of the other two axes, the first runs to the right and the second up."""

    name: str
    axis: int
    orientation_labels: str  # at the left, right, top and bottom edge


PLANES = (Plane("axial", 2, "LRAP"), Plane("coronal", 1, "LRSI"), Plane("sagittal", 0, "PASI"))


def create_display_grid(grid: Grid, voxel_mm: float = 1.0) -> Grid:
    """Return an isotropic grid over the same field of view, in RAS order."""
    return AxisTransform.to_ras(grid).transform_grid(grid).with_voxel_size(voxel_mm)


def sample_nearest(volume: Volume, grid: Grid, indices: tuple[np.ndarray, ...]) -> np.ndarray:
    """Sample `volume` at the `indices` of `grid`, giving 0 outside it.

    Nearest-neighbor sampling keeps the acquired resolution visible, which interpolation would hide.
    """
    x, y, z = indices
    grid_to_volume = np.linalg.solve(volume.affine, grid.affine)
    volume_indices = []
    is_inside = np.True_
    for row, size in zip(grid_to_volume[:3], volume.data.shape, strict=True):
        index = np.floor(row[0] * x + row[1] * y + row[2] * z + row[3] + ROUNDING_OFFSET)
        is_inside = is_inside & (index >= 0) & (index < size)
        volume_indices.append(index.clip(0, size - 1).astype(int))
    return volume.data[tuple(volume_indices)] * is_inside


def choose_slice_indices(volume: Volume, grid: Grid) -> list[int]:
    """Return for each axis of `grid` the index of the slice to show, near the centroid of the foreground."""
    indices = np.ix_(*(np.arange(size // 2 % CENTROID_STRIDE, size, CENTROID_STRIDE) for size in grid.shape))
    values = sample_nearest(volume, grid, indices)
    foreground = values >= values.mean(dtype=float).clip(max=values.max())
    slice_indices = []
    for index, offset, size in zip(indices, SLICE_OFFSETS, grid.shape, strict=True):
        centroid = float((index * foreground).sum() / foreground.sum())
        slice_indices.append(min(int(centroid + 0.5 + offset * size), size - 1))
    return slice_indices


def compute_gray_window(volume: Volume, intensity_scale: float) -> Window:
    """Return the intensities of black and white.

    White is set by the central 40% of each axis, so that a bright scalp does not darken the brain.
    """
    subsampled = volume.data[::2, ::2, ::2]
    center = subsampled[tuple(slice(3 * size // 10, 7 * size // 10 + 1) for size in subsampled.shape)]
    background = float(np.percentile(subsampled, BLACK_PERCENTILE))
    has_offset = not NEGATIVE_BACKGROUND_THRESHOLD * intensity_scale <= background <= intensity_scale
    black = background if has_offset else 0.0
    white = WHITE_HEADROOM * float(np.percentile(center, WHITE_PERCENTILE))
    return black, max(white, black + MIN_WINDOW_WIDTH * intensity_scale)


def compute_uncertainty_window(intensity_scale: float) -> Window:
    return 0.0, MAX_RELATIVE_UNCERTAINTY * intensity_scale


def compute_result_windows(input_image: Volume, intensity_scale: float) -> dict[str, Window]:
    """Return the windows of the enhanced image and of its uncertainty, by role."""
    return {
        "enhanced": compute_gray_window(input_image, intensity_scale),
        "uncertainty": compute_uncertainty_window(intensity_scale),
    }


def apply_window(values: np.ndarray, window: Window) -> np.ndarray:
    """Map `window` linearly to uint8."""
    black, white = window
    return (((values - black) / (white - black)).clip(0, 1) * 255 + 0.5).astype(np.uint8)


def create_heat_colormap() -> np.ndarray:
    """Return RGB colors of shape (256, 3), from black through purple and orange to white."""
    positions = np.linspace(0, len(HEAT_COLORS) - 1, COLORMAP_SIZE)
    channels = [np.interp(positions, range(len(HEAT_COLORS)), channel) for channel in HEAT_COLORS.T]
    return np.stack(channels, axis=1).astype(np.uint8)
