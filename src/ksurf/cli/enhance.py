"""The command `ksurf enhance`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import ksurf
from ksurf.cli import options
from ksurf.cli.batch_progress import BatchProgress
from ksurf.cli.options import create_argument, create_flag, create_option
from ksurf.cli.terminal import EXIT_FAILURE

EXAMPLES = (
    "ksurf enhance scan.nii.gz -o out",
    "ksurf enhance dicom_directory -o out --dicom --report",
    "ksurf enhance study_directory -o out --select all --dicom",
    "ksurf enhance axial.nii.gz coronal.nii.gz sagittal.nii.gz -o out --fuse --segment",
    "ksurf enhance k.npy -o out --axes x,y,z --fourier xy --fov 220,180,160",
)


def run_enhance(
    *,
    inputs: Annotated[list[Path], create_argument("INPUT...", "Scans: images, k-space or DICOM directories.")],
    output_directory: options.OutputDirectory,
    method: options.Method = None,
    model: options.ModelDirectory = None,
    like: Annotated[Path | None, create_option("GRID.nii.gz", "Write the result on this image's grid.")] = None,
    fuse: Annotated[
        bool, create_flag("Fuse 2 to 6 scans of one head and one contrast into one result.", "--fuse")
    ] = False,
    segment: options.Segment = False,
    keep_contrast: options.KeepContrast = False,
    resolution: options.Resolution = None,
    no_repair: options.NoRepair = False,
    save_kspace: Annotated[bool, create_flag("Also write the completed k-space.", "--save-kspace")] = False,
    save_variance: Annotated[bool, create_flag("Also write the ensemble variance.", "--save-variance")] = False,
    dicom: Annotated[bool, create_flag("Also write derived DICOM series.", "--dicom")] = False,
    report: options.Report = False,
    force: options.ForceRerun = False,
    device: options.Device = "auto",
    thread_count: options.ThreadCount = None,
    scheduler: options.Scheduler = None,
    worker_timeout: options.WorkerTimeout = options.DEFAULT_WORKER_TIMEOUT,
    **read_options: Any,
) -> None:
    """Compute a high-field-like volume and its uncertainty from each scan.

    Prints one result path per line. A rerun skips the results that are up to date.
    """
    with BatchProgress(1 if fuse else len(inputs)) as progress:
        batch = ksurf.enhance_files(
            inputs,
            output_directory,
            method=method,
            model=model,
            like=like,
            fuse=fuse,
            segment=segment,
            keep_contrast=keep_contrast,
            resolution=resolution,
            repair=not no_repair,
            kspace=save_kspace,
            variance=save_variance,
            dicom=dicom,
            report=report,
            force=force,
            scheduler=scheduler,
            worker_timeout=worker_timeout,
            device=device,
            threads=thread_count,
            on_result=progress.report_result,
            **read_options,
        )
    progress.print_summary(batch)
    if batch.counts["failed"]:
        raise typer.Exit(EXIT_FAILURE)
