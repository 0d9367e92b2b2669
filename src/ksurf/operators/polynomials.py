"""Polynomials in three coordinates, which model smooth gains and distortions over a brain."""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

MAX_EXTRAPOLATION_STDS = 2.6  # beyond it a polynomial is constant, as it would diverge


@dataclass(frozen=True, eq=False)
class PolynomialBasis:
    """The monomials up to `degree`, in coordinates that are standardized by `center` and `std`."""

    degree: int
    center: np.ndarray
    std: np.ndarray

    @classmethod
    def from_points(cls, points: np.ndarray, degree: int) -> Self:
        return cls(degree, points.mean(0), points.std(0) + 1)

    def compute_terms(self, points: np.ndarray) -> np.ndarray:
        """Return the monomials (..., term) at `points` (..., 3). The first is the constant."""
        coordinates = ((points - self.center) / self.std).clip(-MAX_EXTRAPOLATION_STDS, MAX_EXTRAPOLATION_STDS)
        x, y, z = (
            np.polynomial.polynomial.polyvander(values, self.degree) for values in np.moveaxis(coordinates, -1, 0)
        )
        exponents = [powers for powers in product(range(self.degree + 1), repeat=3) if sum(powers) <= self.degree]
        return np.stack([x[..., i] * y[..., j] * z[..., k] for i, j, k in exponents], axis=-1)
