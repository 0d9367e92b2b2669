"""The spectrum, noise and scalp of real low-field images, beside those of the simulated training images."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace

import ksurf
from benchmarks.common import segment_deep_head
from benchmarks.tables import print_header, print_row
from ksurf.core.geometry import AxisTransform
from ksurf.datasets.subjects import load_subject
from ksurf.io.paths import get_stem
from ksurf.operators.noise import compute_second_differences
from ksurf.simulation.pathology import LesionTiles
from ksurf.training.cascade.batches import simulate_batch
from ksurf.training.cascade.plans import BatchPlanner
from ksurf.training.cascade.subjects import prepare_subjects
from ksurf.training.recipe import load_recipe

COLUMNS = ("fine detail", "fine over coarse detail", "correlation of adjacent slices", "scalp over brain")
SCALP_PERCENTILE = 98
MIN_BRAIN_VOXELS = 2000
PERCENTILES = (2, 50, 98)
SLICE_COUNT = 6


def compute_statistics(image: np.ndarray, pixel_mm: Sequence[float]) -> list[float] | None:
    """Return `COLUMNS` for `image` (x, y, slice), or None if it has too little brain.

    Fine detail is the median second difference in the brain over its median intensity, and is mostly noise. Coarse
    detail is the same at twice the pixel size, so their ratio is the slope of the spectrum: 1 for white noise.
    """
    interior = segment_deep_head(image, pixel_mm)
    if interior.sum() < MIN_BRAIN_VOXELS:
        return None
    image = image / np.median(image[interior])
    fine = compute_second_differences(image)
    mask = interior[1:-1, 1:-1]
    coarse = compute_second_differences(image[::2, ::2])[interior[::2, ::2][1:-1, 1:-1]]
    pairs = mask[..., 1:] & mask[..., :-1]
    detail = np.median(np.abs(fine[mask]))
    correlation = np.corrcoef(fine[..., 1:][pairs], fine[..., :-1][pairs])[0, 1]
    scalp = np.percentile(image[~interior], SCALP_PERCENTILE)
    return [detail, detail / np.median(np.abs(coarse)), correlation, scalp]


def simulate_statistics(path: Path, count: int, console_probability: float) -> np.ndarray:
    """Return the statistics of up to `count` whole-head 64 mT training images of the subject at `path`."""
    recipe = load_recipe("refine")
    data = replace(
        recipe.data,
        scanners={"64mT": 1},
        slice_count=(SLICE_COUNT, SLICE_COUNT),
        kspace_probability=0,
        skull_stripping_probability=0,
        whole_head_probability=1,
        console_probability=console_probability,
    )
    recipe = replace(recipe, data=data)
    device = torch.device("cpu")
    subjects = prepare_subjects([load_subject(path)], 0, 1.0, device)
    planner = BatchPlanner([subjects[0].summary], data, recipe.network)
    lesion_tiles = LesionTiles(1, 1.0, 0, device)
    rng = np.random.default_rng(0)
    rows = []
    for _ in range(count):
        batch = simulate_batch(planner.sample_plan(1, rng, rng), subjects, lesion_tiles, recipe)
        rows.append(compute_statistics(batch.inputs.image[0].numpy(), batch.inputs.voxel_mm[:2]))
    return np.array([row for row in rows if row])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subject", type=Path, help="a high-field T1w head with a scalp")
    parser.add_argument("scans", type=Path, nargs="+", help="real low-field scans that need no read options")
    parser.add_argument("--count", type=int, default=40, help="the number of simulated images of each kind")
    arguments = parser.parse_args()
    print_header("image", *COLUMNS)
    for path in arguments.scans:
        scan = ksurf.read(path)
        image = scan.compute_zero_filled().reorient(AxisTransform.slices_last(scan.grid))
        statistics = compute_statistics(image.data, image.grid.voxel_mm[:2])
        print_row(get_stem(path), *(f"{value:.3f}" for value in statistics))
    for label, console_probability in (("simulated, unprocessed", 0), ("simulated, with console processing", 1)):
        percentiles = np.percentile(
            simulate_statistics(arguments.subject, arguments.count, console_probability), PERCENTILES, 0
        )
        print_row(label, *(f"{median:.3f} ({low:.3f} to {high:.3f})" for low, median, high in percentiles.T))


if __name__ == "__main__":
    main()
