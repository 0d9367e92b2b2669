"""The rates at which simulated defects are flagged, and at which sound scans are flagged falsely."""

import argparse
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

import ksurf
from benchmarks.common import add_model_options
from benchmarks.flag_cases import CASES, Case, Head, simulate_head
from benchmarks.tables import print_header, print_row
from ksurf.core.enhance_options import DEFAULT_OPTIONS
from ksurf.datasets.discovery import find_subjects
from ksurf.flags.detection import detect_defects
from ksurf.flags.finding import Finding
from ksurf.methods.registry import reconstruct_scan


def run_detectors(scan: ksurf.Scan, model: ksurf.Model | None) -> list[Finding]:
    """Without a `model`, run the detectors that need no network, with the simulation's intensity scale."""
    if model is None:
        return detect_defects(scan, 1.0)
    reconstruction = reconstruct_scan(scan, model, torch.device("cpu"), DEFAULT_OPTIONS)
    return detect_defects(
        scan,
        reconstruction.intensity_scale,
        noise_std=reconstruction.noise_std,
        data_consistent_image=reconstruction.data_consistent_image,
        tissues=reconstruction.tissues,
    )


def print_case(case: Case, heads: Sequence[Head], count: int, model: ksurf.Model | None, *, verbose: bool) -> None:
    start_time = time.process_time()
    codes = Counter()
    measures = {}
    for index in range(count):
        scan = case.create_scan(heads[index % len(heads)], np.random.default_rng([CASES.index(case), index]))
        for finding in run_detectors(scan, model):
            codes.update([finding.warning.code] if finding.warning else [])
            for name, value in finding.measures.items():
                measures.setdefault(name, []).append(value)
    detected_count = codes.pop(case.code, 0)
    other_flags = ", ".join(f"{code} {number}" for code, number in codes.items()) or "none"
    print_row(case.name, count, detected_count if case.code else "", other_flags, time.process_time() - start_time)
    for name, values in measures.items():
        if verbose and any(values):
            print(f"{name:>20}", *(f"{value:.3f}" for value in values), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path, help="directories of high-field subjects")
    parser.add_argument("--count", type=int, default=30, help="the number of scans of each case")
    parser.add_argument("--cases", nargs="+", default=[""], help="run only the cases whose names start so")
    parser.add_argument("--cache", type=Path, help="a directory that keeps the simulated heads between runs")
    parser.add_argument("--verbose", action="store_true", help="also print each scan's measures")
    add_model_options(parser)
    arguments = parser.parse_args()
    paths = [path for directory in arguments.directories for path in find_subjects(directory, all_contrasts=True)]
    heads = [simulate_head(path, index, arguments.cache) for index, path in enumerate(paths[: arguments.limit])]
    model = ksurf.load_model(arguments.model)
    print_header("case", "scans", "flagged as expected", "other flags", "CPU time (s)")
    for case in CASES:
        if case.name.startswith(tuple(arguments.cases)):
            print_case(case, heads, arguments.count, model if case.needs_network else None, verbose=arguments.verbose)


if __name__ == "__main__":
    main()
