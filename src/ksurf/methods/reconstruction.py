"""The output that every reconstruction method returns."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ksurf.core.geometry import Volume
from ksurf.methods.tissue_map import TissueMap

INTERVAL_Z_SCORE = 1.645  # half-width of a two-sided 90% interval, in standard deviations


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """A method's output, at the model's voxel size and in the input's intensity units."""

    image: Volume
    std: Volume  # calibrated standard deviation of the error
    ensemble_std: Volume | None  # standard deviation across ensemble members; None for a single member
    data_consistent_image: Volume  # low-field image with the acquired samples restored, on the acquisition grid
    complete_kspace: Callable[[], np.ndarray] | None  # returns the shape of `Scan.data`; None unless it is Cartesian
    intensity_scale: float  # median brain intensity of the input
    noise_std: float
    precision: str
    tissues: TissueMap | None = None  # from the cascade
