"""The Dice overlap of the model's brain mask with a subject's own, on whole simulated 64 mT scans."""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np

import ksurf
from benchmarks.common import PROFILE_64MT, add_model_options
from benchmarks.tables import print_header, print_row
from ksurf.datasets.discovery import find_subjects
from ksurf.datasets.subjects import load_subject


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", type=Path, nargs="+", help="directories of held-out subjects")
    add_model_options(parser)
    arguments = parser.parse_args()
    model = ksurf.load_model(arguments.model)
    paths = [path for directory in arguments.subjects for path in find_subjects(directory, all_contrasts=True)]
    scores = defaultdict(list)
    for seed, path in enumerate(paths[: arguments.limit]):
        subject = load_subject(path)
        simulation = ksurf.simulate(subject, PROFILE_64MT, seed=seed)
        predicted = ksurf.enhance(simulation.image, model=model, like=simulation.truth.grid).brain_mask.data > 0
        expected = simulation.brain.data > 0
        dice = 2 * (predicted & expected).sum() / (predicted.sum() + expected.sum())
        scores[subject.contrast, "whole head" if subject.has_scalp else "skull-stripped"].append(dice)
    print_header("contrast", "subjects", "count", "mean Dice", "lowest")
    for key, values in sorted(scores.items()):
        print_row(*key, len(values), f"{np.mean(values):.3f}", f"{min(values):.3f}")


if __name__ == "__main__":
    main()
