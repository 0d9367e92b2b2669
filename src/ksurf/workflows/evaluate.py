"""Full-reference evaluation of methods, and of other tools' output files, against high-field references."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ksurf.core.errors import KsurfError, prefix_errors
from ksurf.core.geometry import Grid, Volume
from ksurf.core.progress import create_progress
from ksurf.datasets.brain_masks import find_brain_mask, find_lesion_mask
from ksurf.datasets.discovery import find_references, match_files, match_sessions
from ksurf.datasets.names import get_file_contrast
from ksurf.datasets.subjects import compute_brain_mask, resample_lesion_mask, resample_mask
from ksurf.enhancement.enhance import enhance
from ksurf.enhancement.result import Result
from ksurf.io.readers.nifti import read_volume
from ksurf.methods.model_io import Model, load_model
from ksurf.methods.registry import parse_method_name
from ksurf.metrics.image_quality import compute_metrics, compute_peak
from ksurf.operators.resampling import resample_volume
from ksurf.outputs.identity import identify_files
from ksurf.scans.scan import Scan
from ksurf.simulation.files import is_redundant_kspace_file, read_with_recorded_geometry
from ksurf.simulation.session import PLANE_AXES
from ksurf.simulation.simulate import simulate
from ksurf.workflows.evaluation_tables import (
    OUTPUT_NAMES,
    Evaluation,
    ScoreRow,
    create_evaluation_output_set,
    summarize_scores,
)

# Directories by label, or a sequence of (label, directory) pairs and directories that are labeled by their names.
type LabeledDirectories = Mapping[str, str | Path] | Sequence[str | Path | tuple[str, str | Path]]

DEFAULT_METHODS = ("zero-filled", "cascade")


@dataclass(frozen=True, eq=False)
class Reference:
    """A high-field volume, and the masks on its grid within which images are scored."""

    name: str
    volume: Volume
    brain_mask: np.ndarray
    lesion_mask: np.ndarray | None = None

    def score_image(self, label: str, image: Volume, std: Volume | None, *, fit_scale: bool) -> ScoreRow:
        std_data = None if std is None else std.data
        metrics = compute_metrics(
            image.data, self.volume.data, self.brain_mask, std_data, fit_scale=fit_scale, lesion_mask=self.lesion_mask
        )
        return {"subject": self.name, "method": label, **metrics}


@dataclass(frozen=True, eq=False)
class ToolOutputs:
    """The files of an external tool, by reference name."""

    image_paths: dict[str, Path]
    uncertainty_paths: dict[str, Path]

    def read_result(self, reference: Reference) -> tuple[Volume, Volume | None]:
        """Return the image and its uncertainty, resampled to the grid of `reference`."""
        grid = reference.volume.grid
        image_path = self.image_paths[reference.name]
        image = resample_volume(read_volume(image_path), grid)
        if not image.data.any():
            raise KsurfError(f"{image_path}: the image lies outside its reference. Register the two; ksurf does not.")
        if reference.name not in self.uncertainty_paths:
            return image, None
        return image, resample_volume(read_volume(self.uncertainty_paths[reference.name]), grid, linear=True)


def evaluate(
    references: str | Path,
    methods: Sequence[str] | Mapping[str, Model] = (),
    *,
    models: LabeledDirectories | None = None,
    outputs: LabeledDirectories | None = None,
    scans: str | Path | None = None,
    fuse: bool = False,
    reading: Mapping[str, Any] | None = None,
    simulation: Mapping[str, Any] | None = None,
    baseline: str | None = None,
    fit_scale: bool = True,
    output_directory: str | Path | None = None,
    force: bool = False,
    device: str = "auto",
    quiet: bool = False,
) -> Evaluation:
    """Score methods, trained models and other tools' output files against high-field references.

    Parameters
    ----------
    references
        A directory of high-field T1w, T2w or FLAIR NIfTI files, or one file, with any brain and lesion masks.
    methods
        Names of methods to run with their shipped models, or loaded models by label. Without `methods`, `models` and
        `outputs`, they are "zero-filled" and "cascade".
    models
        Directories of trained models: a mapping from labels, or a sequence of directories and (label, directory)
        pairs. A directory without a label is labeled by its name, and replaces its method in `methods`.
    outputs
        Directories of any tool's NIfTI results, labeled like `models`.
    scans
        A directory of low-field files for the methods. By default a scan is simulated from each reference.
    fuse
        Fuse all files in `scans` that are named after a reference or, without `scans`, a simulated session. Its
        ``planes`` default to axial, coronal and sagittal. A session with several ``planes`` is always fused.
    reading
        The options of `read`, for `scans`. A .cfl file from `simulate` needs none.
    simulation
        The options of `simulate`; ``seed`` is incremented for each reference. With ``as_image`` set to True, the
        methods get the magnitude image instead of k-space.
    baseline
        The label that differences are paired with; by default the first.
    fit_scale
        Multiply each image by the least-squares intensity scale to its reference before scoring it.
    output_directory
        Where to save the tables with `Evaluation.save`. It is checked before the scoring starts.
    force
        Also replace an evaluation of other references in `output_directory`.
    device
        "auto", "cpu", "cuda", "cuda:N" or "mps".
    quiet
        Hide the progress bar.

    Returns
    -------
    Evaluation
        The scores of each subject, and their summary.

    Raises
    ------
    KsurfError
        If a label is repeated or unknown, a file is missing, ambiguous or invalid, or an output may not be replaced.
    """
    reference_paths = find_references(Path(references))
    source = identify_files(Path(references), reference_paths.values())
    if output_directory is not None:
        create_evaluation_output_set(Path(output_directory), source, force=force).check_writable(OUTPUT_NAMES)
    if not (methods or models or outputs):
        methods = DEFAULT_METHODS
    labeled_models = _load_models(methods, models or ())
    labeled_outputs = _label_directories(outputs or ())
    baseline = _resolve_baseline([label for label, _ in [*labeled_models, *labeled_outputs]], baseline)
    if labeled_models and labeled_outputs and not scans:
        raise KsurfError("the methods must run on the scans that gave `outputs`. Give their directory as `scans`.")
    scan_paths = _find_scans(reference_paths, Path(scans), fuse=fuse) if scans and labeled_models else {}
    simulation = dict(simulation or {})
    if fuse and not simulation.get("planes"):
        simulation["planes"] = list(PLANE_AXES)
    tools = {label: _find_tool_outputs(list(reference_paths), directory) for label, directory in labeled_outputs}
    rows = []
    with create_progress(quiet=quiet) as progress:
        task = progress.add_task("scoring", total=len(reference_paths), note="")
        for index, (name, path) in enumerate(reference_paths.items()):
            if labeled_models and not scans:
                session, reference = _simulate_reference(name, path, index, simulation)
            else:
                session = [read_with_recorded_geometry(file, reading or {}) for file in scan_paths.get(name, ())]
                reference = _read_reference(name, path)
            for label, model in labeled_models:
                with prefix_errors(scan_paths.get(name, [path])[0]):
                    result = _enhance_session(session, model, reference.volume.grid, device)
                rows.append(reference.score_image(label, result.enhanced, result.uncertainty, fit_scale=fit_scale))
            for label, tool in tools.items():
                rows.append(reference.score_image(label, *tool.read_result(reference), fit_scale=fit_scale))
            progress.advance(task)
    evaluation = Evaluation(rows, summarize_scores(rows, baseline), source)
    if output_directory is not None:
        evaluation.save(output_directory, force=force)
    return evaluation


def _find_scans(names: Collection[str], directory: Path, *, fuse: bool) -> dict[str, list[Path]]:
    if fuse:
        return match_sessions(names, directory)
    return {name: [path] for name, path in match_files(names, directory, is_redundant=is_redundant_kspace_file).items()}


def _enhance_session(scans: Sequence[Scan], model: Model, grid: Grid, device: str) -> Result:
    if len(scans) == 1:
        return enhance(scans[0], model=model, like=grid, device=device)
    from ksurf.enhancement.fuse import fuse  # SimpleITK is slow to import

    return fuse(scans, model=model, like=grid, device=device)


def _label_directories(directories: LabeledDirectories) -> list[tuple[str, Path]]:
    labeled_directories = []
    for entry in directories.items() if isinstance(directories, Mapping) else directories:
        label, directory = entry if isinstance(entry, tuple) else (Path(entry).resolve().name, entry)
        labeled_directories.append((label, Path(directory)))
    return labeled_directories


def _load_models(
    methods: Sequence[str] | Mapping[str, Model], directories: LabeledDirectories
) -> list[tuple[str, Model]]:
    """Return the models of `methods`, followed by those in `directories`, each with its label."""
    trained_models = [(label, load_model(directory)) for label, directory in _label_directories(directories)]
    if isinstance(methods, Mapping):
        return [*methods.items(), *trained_models]
    # As in `enhance`, a method that comes with an unlabeled model of it means that model.
    replaced_methods = set()
    if not isinstance(directories, Mapping):
        for entry, (_, model) in zip(directories, trained_models, strict=True):
            if not isinstance(entry, tuple):
                replaced_methods.add(model.manifest.method)
    names = dict.fromkeys(map(parse_method_name, methods))
    shipped_models = [(name, load_model(None, name)) for name in names if name not in replaced_methods]
    return [*shipped_models, *trained_models]


def _resolve_baseline(labels: list[str], baseline: str | None) -> str:
    """Check that `labels` are unique and include `baseline`, which defaults to the first."""
    for label in labels:
        if labels.count(label) > 1:
            raise KsurfError(f"two methods, models or outputs have the label {label!r}. Give each a unique label.")
    if baseline and baseline not in labels:
        raise KsurfError(f"`baseline` must be one of {', '.join(labels)}, got {baseline!r}.")
    return baseline or labels[0]


def _find_tool_outputs(names: list[str], directory: Path) -> ToolOutputs:
    return ToolOutputs(match_files(names, directory), match_files(names, directory, uncertainty=True))


def _simulate_reference(
    name: str, path: Path, index: int, options: Mapping[str, Any]
) -> tuple[Sequence[Scan], Reference]:
    """Simulate the scans of the `index`-th reference, and return them with the simulation's own reference."""
    simulate_options = {**options, "seed": options.get("seed", 0) + index}
    as_image = simulate_options.pop("as_image", False)
    simulation = simulate(path, **simulate_options)
    scans = simulation.images if as_image else simulation.scans
    brain_mask = simulation.brain.data > 0
    lesion_mask = resample_mask(simulation.lesions, simulation.truth.grid)
    return scans, Reference(name, simulation.truth, brain_mask, lesion_mask)


def _read_reference(name: str, path: Path) -> Reference:
    """Read a reference with its mask files. Without a brain mask, the brain is extracted as in a simulation."""
    volume = read_volume(path)
    mask_path = find_brain_mask(path)
    lesion_path = find_lesion_mask(path)
    with prefix_errors(path):
        if mask_path:
            mask = read_volume(mask_path)
        else:
            voxel_mm = float(volume.grid.voxel_mm.min())
            isotropic = resample_volume(volume, volume.grid.with_voxel_size(voxel_mm), linear=True)
            mask = Volume(
                compute_brain_mask(isotropic.data.clip(0), voxel_mm, get_file_contrast(path)), isotropic.affine
            )
        brain_mask = resample_mask(mask, volume.grid)
        if not brain_mask.any() or compute_peak(volume.data, brain_mask) <= 0:
            raise KsurfError("the reference has no signal inside its brain mask. Check that both use one world space.")
        lesion_mask = resample_lesion_mask(read_volume(lesion_path), volume.grid, brain_mask) if lesion_path else None
    return Reference(name, volume, brain_mask, lesion_mask)
