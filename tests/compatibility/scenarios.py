"""What the generator runs with 0.2.0, and the tests with the current version.

Every function expects the extracted archive as its working directory.
"""

import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from safetensors.numpy import load_file

import ksurf

from .helpers import FIXTURE_DIRECTORY, METHODS, read_table, run_command, sample_array

RESUMED_STEPS = 16
TRAINING_RUNS = ("cascade", "paper")
CHECKPOINT_DIRECTORIES = {"cascade": ".", "paper": "fold-0"}
ENHANCEMENTS = [
    *((model, "image") for model in ("shipped", "cascade", "adapted")),
    *((model, "kspace") for model in ("shipped", *METHODS, "ksurf-complex")),
]
SIMULATIONS = {
    "profile": {"scanner": "settings/scanner.toml", "seed": 1, "lesions": 2},
    "preset": {"scanner": "64mT", "pattern": "radial", "rate": 0.4, "seed": 2, "contrast": "FLAIR"},
    "paper": {"scanner": "paper-ind", "pattern": "cartesian", "rate": 0.5, "seed": 3},
}
SUBJECT = "subjects/train/sub-0_T1w.nii.gz"
SMALL_SUBJECT = "small_subject/sub-6_T1w.nii.gz"
# Each command writes the directory of its name. The snapshot lists that directory's files and their keys.
COMMANDS = {
    "enhance": "enhance scans/image.nii.gz simulation/scan.npz -o enhance --model models/cascade --dicom --report",
    "ensemble": "enhance simulation/scan.npz -o ensemble --model models/espcn --save-kspace --save-variance",
    "simulate": f"simulate {SMALL_SUBJECT} -o simulate --scanner settings/scanner.toml --lesions 1",
    "evaluate": "evaluate small_subject -o evaluate --scanner settings/scanner.toml --model tiny=models/cascade "
    "--model plain=models/zero-filled",
    "plan": "plan simulation/scan.npz --rate 0.9 -o plan/mask.npy --model models/cascade",
    "design": "plan --scanner settings/minimal_scanner.toml --highfield subjects --rate 0.5 --matrix 34,34 "
    "--line-seconds 1 -o design/mask.npy --model models/cascade",
}


def disable_autocast():
    """Keep networks in float32 on a CPU with AVX-512 BF16, so that one tolerance holds on every CPU."""
    return mock.patch.multiple(torch.autocast, __enter__=lambda self: self, __exit__=lambda *_: False)


def read_scan(kind):
    if kind == "image":
        return ksurf.read("scans/image.nii.gz")
    # In 0.2.0 `axes` discards an affine, so oblique multi-coil k-space is read from ksurf's own .npz format.
    with np.load("scans/kspace_array.npz") as arrays, np.load("simulation/scan.npz") as template:
        mask = np.broadcast_to(arrays["kspace"].any(axis=(0, 2, 3))[:, None, None], arrays["kspace"].shape[1:])
        np.savez("oblique.npz", **{**template, **arrays, "mask": mask, "thickness_mm": 5.0})
    return ksurf.read("oblique.npz")


def sample_volume(name, volume):
    return {name: sample_array(volume.data), f"{name}/grid": np.append(volume.affine, volume.data.shape)}


def compute_enhancement(model_name, scan_kind):
    """Return samples of the result's arrays."""
    model = {"shipped": FIXTURE_DIRECTORY / "shipped_model", "adapted": "adapted"}.get(
        model_name, f"models/{model_name}"
    )
    with disable_autocast():
        result = ksurf.enhance(read_scan(scan_kind), model=ksurf.load_model(model), device="cpu")
    arrays = {}
    for name in ("enhanced", "uncertainty", *(("plain", "measured") if model_name == "shipped" else ("variance",))):
        if getattr(result, name) is not None:
            arrays |= sample_volume(name, getattr(result, name))
    if model_name == "shipped" and result.kspace is not None:
        arrays["kspace"] = sample_array(result.kspace)
    return arrays


def compute_simulation(name):
    simulation = ksurf.simulate(SUBJECT, **SIMULATIONS[name])
    scan = simulation.scan
    arrays = {"kspace": sample_array(scan.data), "kspace/grid": np.append(scan.grid.affine, scan.data.shape)}
    arrays |= {"mask": sample_array(scan.mask), "image": sample_array(simulation.image.data)}
    return arrays | sample_volume("truth", simulation.truth)


def resume_training(name):
    """Resume a copy of a stored run in `resumed/NAME`. Return samples of each weight's update, and the last metrics."""
    directory = shutil.copytree(Path("runs", name), Path("resumed", name))
    checkpoint_directory = directory / CHECKPOINT_DIRECTORIES[name]
    before = load_file(checkpoint_directory / "checkpoint.safetensors")
    run_command(f"train subjects -o {directory} --steps {RESUMED_STEPS} --device cpu")
    after = load_file(checkpoint_directory / "checkpoint.safetensors")
    last_row = read_table(checkpoint_directory / "history.csv")[-1]
    arrays = {column: np.array([float(last_row[column])]) for column in ("step", "loss", "validation_db")}
    for prefix in ("network/", "average/"):
        keys = sorted(key for key in before if key.startswith(prefix))
        arrays[prefix + "update"] = np.concatenate([sample_array(after[key] - before[key], 32) for key in keys])
    return arrays


def evaluate_stored_simulation():
    """Score the stored scan against its stored reference and brain mask."""
    run_command("evaluate simulation -o scores --scans simulation --model models/zero-filled --fit-scale")
    (row,) = read_table("scores/subjects.csv")
    return {column: np.array([float(row[column])]) for column in ("psnr", "ssim", "coverage", "scale")}
