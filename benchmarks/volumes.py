"""Tissue volumes and the brain mask from whole simulated 64 mT scans, against those of the high-field subjects."""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np

import ksurf
from benchmarks.common import PROFILE_64MT, add_model_options, iterate_subjects
from benchmarks.tables import print_header, print_row
from ksurf.core.tissues import VOLUME_NAMES
from ksurf.datasets.tissue_volumes import measure_reference_volumes
from ksurf.methods.volumetry import name_volumes

SCANS = (("T1w", "axial"), ("T1w", "coronal"), ("T2w", "axial"), ("FLAIR", "axial"))
VENTRICLE_TOLERANCE = 0.1
VENTRICLE_TOLERANCE_ML = 2.0


def format_errors(values: np.ndarray, references: np.ndarray) -> list[str]:
    """Return the mean and the largest absolute difference in percent."""
    errors = np.abs(values / references - 1)
    return [f"{errors.mean():.1%}", f"{errors.max():.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", type=Path, help="a directory of held-out T1-weighted subjects")
    add_model_options(parser)
    arguments = parser.parse_args()
    model = ksurf.load_model(arguments.model)
    references, estimates = [], defaultdict(list)
    for seed, subject in enumerate(iterate_subjects(arguments.subjects, arguments.limit)):
        references.append(list(name_volumes(measure_reference_volumes(subject)).values()))
        for contrast, plane in SCANS:
            scan = ksurf.simulate(subject, PROFILE_64MT, seed=seed, contrast=contrast, planes=plane).image
            volumes_ml = ksurf.enhance(scan, model=model).volumes_ml
            if volumes_ml is None:
                raise SystemExit(f"subject {seed + 1} got no volumes from its {plane} {contrast} scan")
            estimates[contrast, plane].append([list(volumes_ml[name].values()) for name in VOLUME_NAMES])
    expected = np.array(references).T  # (volume, subject)
    print_header(
        "scan", "brain, mean", "worst", "ventricles, mean", "worst", "within 10% or 2 ml", "gray, mean", "coverage"
    )
    for scan_kind, rows in estimates.items():
        values, low, high = np.transpose(rows)
        tolerance_ml = np.maximum(VENTRICLE_TOLERANCE * expected[-1], VENTRICLE_TOLERANCE_ML)
        gray_index = VOLUME_NAMES.index("grey_matter")
        print_row(
            ", ".join(scan_kind),
            *format_errors(values[0], expected[0]),
            *format_errors(values[-1], expected[-1]),
            f"{(np.abs(values[-1] - expected[-1]) <= tolerance_ml).sum()} of {len(rows)}",
            format_errors(values[gray_index], expected[gray_index])[0],
            float(np.mean((low <= expected) & (expected <= high))),
        )
    print_header("brain, coronal against axial, mean", "worst")
    print_row(*format_errors(*(np.transpose(estimates["T1w", plane])[0, 0] for plane in ("coronal", "axial"))))


if __name__ == "__main__":
    main()
