"""PNG previews: axial, coronal and sagittal slices with orientation labels, and the k-space sampling mask."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont, ImageOps

from ksurf.core.geometry import Grid, Volume
from ksurf.core.tissues import TISSUE_NAMES
from ksurf.reporting.display import (
    COLORMAP_SIZE,
    MAX_RELATIVE_UNCERTAINTY,
    PLANES,
    Plane,
    Window,
    apply_window,
    choose_slice_indices,
    compute_gray_window,
    compute_uncertainty_window,
    create_display_grid,
    create_heat_colormap,
    sample_nearest,
)
from ksurf.scans.scan import Scan

# In pixels.
PANEL_WIDTH = 320
MARGIN = 18
MAX_SLICE_SIZE = PANEL_WIDTH - 2 * MARGIN
TITLE_HEIGHT = 30
FOOTER_HEIGHT = 64
LINE_HEIGHT = 20
TEXT_INDENT = 10
LABEL_OFFSET = 8
COLOR_BAR_HEIGHT = 10
TITLE_FONT_SIZE = 18
FONT_SIZE = 14

LABEL_COLOR = "#7fd4ff"
WARNING_COLOR = "#ffd166"
BRAIN_COLOR = "#5fe08a"
VENTRICLE_COLOR = "#ff9f43"
MUTED_COLOR = "#aaaaaa"
MIN_COLUMN_COUNT = 2  # the width that the footer needs
MASK_WINDOW = (-0.12, 1.0)  # unsampled k-space is dark gray, so that its extent shows on black
PNG_COMPRESSION = 3
ORIENTATION_WARNING = "ORIENTATION UNKNOWN: left and right may be exchanged."


@dataclass(frozen=True)
class _SliceLayout:
    """The slices of the display `grid` that a preview shows, at one scale."""

    grid: Grid
    slice_indices: list[int]
    oriented: bool

    @property
    def zoom(self) -> float:
        return MAX_SLICE_SIZE / max(self.grid.shape)

    def get_panel_height(self, plane: Plane) -> int:
        vertical_axis = 1 if plane.axis == 2 else 2
        return round(self.zoom * self.grid.shape[vertical_axis]) + 2 * MARGIN

    def draw_panel(
        self,
        volume: Volume,
        plane: Plane,
        window: Window,
        colormap: np.ndarray | None = None,
        label_map: Volume | None = None,
    ) -> Image.Image:
        """Draw one slice of `volume`, with orientation labels in the margins if the orientation is known."""
        pixels = apply_window(self._extract_slice(volume, plane), window)
        image = Image.fromarray(pixels if colormap is None else colormap[pixels])
        image = image.resize([max(1, round(self.zoom * size)) for size in image.size], Image.Resampling.BICUBIC)
        if label_map is not None:
            image = _draw_outlines(image, self._extract_slice(label_map, plane))
        panel = Image.new("RGB", (PANEL_WIDTH, self.get_panel_height(plane)))
        center_x = panel.width // 2
        center_y = panel.height // 2
        panel.paste(image, (center_x - image.width // 2, MARGIN))
        if self.oriented:
            positions = [
                (center_x - image.width // 2 - LABEL_OFFSET, center_y),
                (center_x + image.width // 2 + LABEL_OFFSET, center_y),
                (center_x, MARGIN - LABEL_OFFSET),
                (center_x, panel.height - MARGIN + LABEL_OFFSET),
            ]
            for label, position in zip(plane.orientation_labels, positions, strict=True):
                _draw_text(panel, position, label, LABEL_COLOR, anchor="mm")
        return panel

    def _extract_slice(self, volume: Volume, plane: Plane) -> np.ndarray:
        """Return shape (row, column), with the top row first."""
        indices = [np.arange(size) for size in self.grid.shape]
        indices[plane.axis] = np.array([self.slice_indices[plane.axis]])
        return sample_nearest(volume, self.grid, np.ix_(*indices)).squeeze(plane.axis).T[::-1]


def draw_preview(
    images: Mapping[str, Volume],
    intensity_scale: float,
    *,
    oriented: bool,
    uncertainty: Volume | None = None,
    kspace_images: Mapping[str, Image.Image] | None = None,
    label_maps: Mapping[str, Volume] | None = None,
    notes: Sequence[str] = (),
) -> Image.Image:
    """Draw one titled column for each of `images`, then one for `uncertainty` or for each of `kspace_images`.

    The first image determines the slices and the gray window of all. `label_maps` are outlined, by title.
    """
    first_image = next(iter(images.values()))
    grid = create_display_grid(first_image.grid if uncertainty is None else uncertainty.grid)
    layout = _SliceLayout(grid, choose_slice_indices(first_image, grid), oriented)
    column_count = len(images) + (len(kspace_images or {}) if uncertainty is None else 1)
    column_height = sum(layout.get_panel_height(plane) for plane in PLANES)
    size = (PANEL_WIDTH * max(column_count, MIN_COLUMN_COUNT), TITLE_HEIGHT + column_height + FOOTER_HEIGHT)
    canvas = Image.new("RGB", size)
    gray_window = compute_gray_window(first_image, intensity_scale)
    for index, (title, volume) in enumerate(images.items()):
        label_map = (label_maps or {}).get(title)
        panels = [layout.draw_panel(volume, plane, gray_window, label_map=label_map) for plane in PLANES]
        _draw_column(canvas, index, title, panels)
    if uncertainty is not None:
        window = compute_uncertainty_window(intensity_scale)
        panels = [layout.draw_panel(uncertainty, plane, window, create_heat_colormap()) for plane in PLANES]
        _draw_column(canvas, len(images), "uncertainty", panels)
        _draw_color_bar(canvas, window[1])
    elif kspace_images is not None:
        for index, (title, image) in enumerate(kspace_images.items(), len(images)):
            _draw_column(canvas, index, title, [_draw_kspace_panel(image, column_height)])
    _draw_footer(canvas, notes if oriented else [ORIENTATION_WARNING, *notes])
    return canvas


def render_volume_png(volume: Volume, oriented: bool) -> bytes:  # noqa: FBT001
    """Return a PNG of three orthogonal slices in a row. Only an `oriented` volume gets orientation labels.

    The window is estimated from the values, which may be a mask or a map. Non-finite values are shown as 0.
    """
    data = np.nan_to_num(volume.data.astype(np.float32), nan=0, posinf=0, neginf=0)
    volume = replace(volume, data=data)
    grid = create_display_grid(volume.grid, float(volume.grid.fov_mm.max()) / MAX_SLICE_SIZE)
    layout = _SliceLayout(grid, choose_slice_indices(volume, grid), oriented)
    window = compute_gray_window(volume, _estimate_intensity_scale(data))
    panels = [layout.draw_panel(volume, plane, window) for plane in PLANES]
    row_height = max(panel.height for panel in panels)
    canvas = Image.new("RGB", (PANEL_WIDTH * len(panels), row_height if oriented else row_height + LINE_HEIGHT))
    for index, panel in enumerate(panels):
        canvas.paste(panel, (PANEL_WIDTH * index, (row_height - panel.height) // 2))
    if not oriented:
        _draw_text(canvas, (TEXT_INDENT, row_height), ORIENTATION_WARNING, WARNING_COLOR)
    return encode_png(canvas)


def draw_sampling_mask(scan: Scan) -> Image.Image:
    """Draw the sampling density, averaged along the axis with the smallest total variation; among equals, the last."""
    density = scan.create_encoding().density.numpy()
    averaged_axis = min((2, 1, 0), key=lambda axis: np.abs(np.diff(density, axis=axis)).sum())
    return Image.fromarray(apply_window(density.mean(averaged_axis).T[::-1], MASK_WINDOW))


def encode_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=PNG_COMPRESSION)
    return buffer.getvalue()


def _estimate_intensity_scale(data: np.ndarray) -> float:
    """Return the median magnitude of the voxels above the mean magnitude, or 1 if all are 0."""
    magnitude = np.abs(data)
    foreground = magnitude[magnitude >= min(magnitude.mean(dtype=float), magnitude.max())]
    return float(np.median(foreground)) or 1.0


def _draw_outlines(image: Image.Image, labels: np.ndarray) -> Image.Image:
    image = image.convert("RGB")
    for color, mask in (
        (BRAIN_COLOR, labels > 0),
        (VENTRICLE_COLOR, labels == TISSUE_NAMES.index("lateral_ventricles")),
    ):
        region = Image.fromarray(mask).convert("L").resize(image.size, Image.Resampling.NEAREST)
        image.paste(color, mask=ImageChops.subtract(region.filter(ImageFilter.MaxFilter(3)), region))
    return image


def _draw_text(
    canvas: Image.Image,
    position: tuple[int, int],
    text: str,
    color: str = "white",
    *,
    anchor: str | None = None,
    font_size: int = FONT_SIZE,
) -> None:
    ImageDraw.Draw(canvas).text(position, text, color, ImageFont.load_default(font_size), anchor)


def _draw_column(canvas: Image.Image, index: int, title: str, panels: Sequence[Image.Image]) -> None:
    left = PANEL_WIDTH * index
    _draw_text(canvas, (left + PANEL_WIDTH // 2, TITLE_HEIGHT // 2), title, anchor="mm", font_size=TITLE_FONT_SIZE)
    top = TITLE_HEIGHT
    for panel in panels:
        canvas.paste(panel, (left, top))
        top += panel.height


def _draw_kspace_panel(image: Image.Image, height: int) -> Image.Image:
    size = min(MAX_SLICE_SIZE, height - MARGIN)
    panel = Image.new("RGB", (PANEL_WIDTH, height))
    panel.paste(ImageOps.contain(image, (size, size), Image.Resampling.NEAREST), (MARGIN, MARGIN))
    return panel


def _draw_color_bar(canvas: Image.Image, max_value: float) -> None:
    center = canvas.width - PANEL_WIDTH // 2
    left = center - COLORMAP_SIZE // 2
    top = canvas.height - FOOTER_HEIGHT + LABEL_OFFSET
    canvas.paste(Image.fromarray(np.repeat(create_heat_colormap()[None], COLOR_BAR_HEIGHT, axis=0)), (left, top))
    tick_top = top + FONT_SIZE
    _draw_text(canvas, (left, tick_top), "0")
    _draw_text(canvas, (left + COLORMAP_SIZE, tick_top), f"{max_value:.3g}", anchor="ra")
    caption = f"SD, up to {MAX_RELATIVE_UNCERTAINTY:.0%} of the brain intensity"
    _draw_text(canvas, (center, tick_top + LINE_HEIGHT), caption, MUTED_COLOR, anchor="ma")


def _draw_footer(canvas: Image.Image, notes: Sequence[str]) -> None:
    _draw_text(canvas, (TEXT_INDENT, canvas.height - FOOTER_HEIGHT + LABEL_OFFSET), "\n".join(notes), WARNING_COLOR)
    disclaimer = "ksurf: research software, not for diagnosis."
    _draw_text(canvas, (TEXT_INDENT, canvas.height - LINE_HEIGHT), disclaimer, MUTED_COLOR)
