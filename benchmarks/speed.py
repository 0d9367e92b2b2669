"""Time and peak memory of whole commands, and the time of the same work in a warm Python process."""

import argparse
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import torch
from nibabel.affines import from_matvec

import ksurf
from benchmarks.inputs import SWOOP_SHAPE, SWOOP_VOXEL_MM, create_image, create_kspace
from benchmarks.tables import print_header, print_row
from benchmarks.timing import time_call, time_command
from ksurf.core.devices import choose_device, has_fast_bfloat16
from ksurf.io.writers.npz import write_npz
from ksurf.scans.operations import undersample_scan
from ksurf.workflows.demo import SAMPLE_PATH

COIL_COUNTS = (1, 4, 12)
SLICE_LABEL = "one slice, 112 x 136"
SWOOP_LABEL = "Swoop-sized image"
REPEAT_COUNT = 3
SESSION_NOISE = 0.1  # of the mean intensity
PILOT_FRACTION = 0.09
LINES_PER_STEP = 11  # a tenth of the lines


def get_kspace_path(directory: Path, coil_count: int) -> Path:
    return directory / f"coils{coil_count}.npz"


def write_inputs(directory: Path, swoop_path: Path | None) -> dict[str, Path]:
    """Write the scans, and return their paths by label. `swoop_path` replaces the generated Swoop-sized image."""
    swoop_image = create_image(SWOOP_SHAPE, SWOOP_VOXEL_MM)
    large_image = create_image((256, 256, 240), (1, 1, 1))
    paths = {
        SLICE_LABEL: create_image((*SWOOP_SHAPE[:2], 1), SWOOP_VOXEL_MM).save(directory / "slice.nii.gz"),
        SWOOP_LABEL: swoop_path or swoop_image.save(directory / "swoop.nii.gz"),
        "ten times that: 256 x 256 x 240 at 1 mm": large_image.save(directory / "large.nii.gz"),
    }
    for coil_count in COIL_COUNTS:
        path = get_kspace_path(directory, coil_count)
        write_npz(create_kspace(swoop_image, coil_count, sampling_fraction=0.3), path)
        paths[f"Swoop-sized k-space, 30%, {coil_count} coil(s)"] = path
    return paths


def write_session(directory: Path) -> list[Path]:
    """Write three orthogonal scans of the Swoop's size, each with its own noise and origin."""
    paths = []
    for axis, shape in enumerate([(36, 136, 120), (112, 44, 120), SWOOP_SHAPE]):
        image = create_image(shape, tuple(np.roll(SWOOP_VOXEL_MM, axis + 1)))
        noise = np.random.default_rng(axis).normal(0, SESSION_NOISE * image.data.mean(), shape)
        affine = from_matvec(np.eye(3), [3 * axis] * 3) @ image.affine
        paths.append(ksurf.Volume(np.abs(image.data + noise), affine).save(directory / f"plane{axis}.nii.gz"))
    return paths


def print_enhance_times(paths: Mapping[str, Path], directory: Path, model: ksurf.Model, device: str) -> None:
    def enhance_in_process(path: Path) -> None:
        ksurf.enhance(ksurf.read(path), model=model, device=device).save(directory / "out")

    enhance_in_process(paths[SLICE_LABEL])
    print_header("`ksurf enhance` on", "command (s)", "peak (GB)", "warm library (s)")
    for label, path in paths.items():
        repeat_count = REPEAT_COUNT if label == SWOOP_LABEL else 1
        options = ("-o", directory / "out", "--force", "--device", device)
        cost = time_command("enhance", path, *options, repeat_count=repeat_count)
        print_row(label, *cost, time_call(partial(enhance_in_process, path)))


def print_other_times(swoop_path: Path, directory: Path, device: str) -> None:
    enhance = ("enhance", swoop_path, "-o", directory / "out", "--force", "--device", device)
    time_median = partial(time_command, repeat_count=REPEAT_COUNT)
    print_header("other commands", "seconds", "peak (GB)")
    print_row("`enhance --dicom --report`, Swoop-sized", *time_command(*enhance, "--dicom", "--report"))
    print_row(
        "`enhance --fuse`, three Swoop-sized planes",
        *time_command("enhance", *write_session(directory), "--fuse", *enhance[2:]),
    )
    print_row("`inspect`, Swoop-sized image", *time_median("inspect", swoop_path))
    print_row("`inspect`, Swoop-sized k-space, 4 coils", *time_median("inspect", get_kspace_path(directory, 4)))
    print_row("`simulate`, a whole head at 1 mm", *time_command("simulate", SAMPLE_PATH, "-o", directory / "a.npz"))
    print_row("`enhance --method ksurf`, Swoop-sized", *time_command(*enhance, "--method", "ksurf"))
    print_row("`demo`", *time_command("demo", "-o", directory / "out", "--device", device))
    print_row("`--help`", *time_median("--help"))


def print_planning_times(directory: Path, model: ksurf.Model) -> None:
    def run_planning_step(pilot: ksurf.Scan) -> None:
        ksurf.Planner(pilot, model=model).propose(LINES_PER_STEP)

    print_header("planning from a Swoop-sized prescan", "warm step (s)", "`ksurf plan` (s)")
    for coil_count in COIL_COUNTS:
        pilot = undersample_scan(ksurf.read(get_kspace_path(directory, coil_count)), "central", PILOT_FRACTION)
        write_npz(pilot, directory / "pilot.npz")
        step_seconds = min(time_call(partial(run_planning_step, pilot)) for _ in range(2))
        cost = time_command("plan", directory / "pilot.npz", "--rate", 0.3, "-o", directory / "mask.npy")
        print_row(f"{coil_count} coil(s)", step_seconds, cost.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scan", type=Path, help="a real Swoop scan, instead of the resampled Colin27 subject")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    precision = "bfloat16" if has_fast_bfloat16(choose_device(arguments.device)) else "float32"
    print(f"{arguments.device}, {torch.get_num_threads()} threads, {precision}, PyTorch {torch.__version__}")
    model = ksurf.load_model()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        paths = write_inputs(directory, arguments.scan)
        print_enhance_times(paths, directory, model, arguments.device)
        print_other_times(paths[SWOOP_LABEL], directory, arguments.device)
        print_planning_times(directory, model)


if __name__ == "__main__":
    main()
