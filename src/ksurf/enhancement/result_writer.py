"""The one writer of a result's files: NIfTI volumes, preview, k-space, DICOM series, HTML report and JSON record."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from ksurf.core.errors import KsurfError
from ksurf.core.parameters import format_for_cli
from ksurf.core.provenance import ResultRecord, add_diagnostics
from ksurf.core.serialization import to_json
from ksurf.core.tissues import TISSUE_NAMES
from ksurf.enhancement.checks import NO_VOLUME_CALIBRATION, find_volumetry_warning
from ksurf.enhancement.naming import RESULT_SUFFIXES
from ksurf.enhancement.result_cache import Sidecars, compute_fingerprint
from ksurf.io.writers.nifti import DESCRIPTIONS, write_volume
from ksurf.metrics.indicators import compute_quality_indicators
from ksurf.outputs.identity import compute_digest
from ksurf.outputs.ownership import OutputSet
from ksurf.outputs.records import RECORD_ROLE
from ksurf.reporting.display import compute_result_windows
from ksurf.reporting.tables import write_table

if TYPE_CHECKING:
    from ksurf.enhancement.result import Result

COMPRESSION_THREAD_COUNT = 2


def write_result(result: Result, result_set: OutputSet, roles: Collection[str], sidecars: Sidecars) -> ResultRecord:
    """Write the files of `roles` atomically as `result_set`, and return its record.

    Optional files that are still up to date are written again, so that requesting a report keeps the DICOM series.
    """
    metadata = result.metadata
    fingerprint = compute_fingerprint(
        (result.scan, *result.other_scans), result.target_grid, metadata.model.sha256, metadata.options, sidecars
    )
    all_roles = {*roles, *result_set.get_current_roles(fingerprint)}
    _check_roles(result, all_roles)
    quality = compute_quality_indicators(
        result.enhanced, result.uncertainty, result.measured, result.metadata.output.intensity_scale, result.tissues
    )
    volumes = {}
    if "segmentation" in all_roles:
        volumes["volumes_ml"] = result.volumes_ml
        if warning := find_volumetry_warning(metadata):
            metadata = add_diagnostics(metadata, [], [warning])
    record = msgspec.to_builtins(metadata) | volumes | sidecars.get(RECORD_ROLE, {})
    record |= {"quality": msgspec.to_builtins(quality), "fingerprint": fingerprint}
    with result_set.stage_files(record) as staging_directory:
        paths = {role: staging_directory / result_set.names[role] for role in all_roles}
        _write_files(result, paths)
        for role in (sidecars.keys() & all_roles) - {RECORD_ROLE}:
            paths[role].write_bytes(to_json(sidecars[role]))
    return msgspec.convert(record, ResultRecord)


def _check_roles(result: Result, roles: Collection[str]) -> None:
    if "kspace" in roles and result.kspace is None:
        raise KsurfError("the scan is not Cartesian k-space, so there is none to save. Leave out `kspace=True`.")
    if "variance" in roles and result.variance is None:
        raise KsurfError(
            "the model is not an ensemble, or the result is fused, so there is no variance. Leave out `variance=True`."
        )
    if "segmentation" in roles and result.volume_errors is None:
        raise KsurfError(NO_VOLUME_CALIBRATION)


def _write_files(result: Result, paths: Mapping[str, Path]) -> None:
    """Write the file of each role in `paths`, except JSON files. Other threads compress the NIfTI volumes."""
    with ThreadPoolExecutor(COMPRESSION_THREAD_COUNT) as executor:
        futures = [
            executor.submit(write_volume, getattr(result, role), paths[role], description)
            for role, description in DESCRIPTIONS.items()
            if role in paths
        ]
        paths["preview"].write_bytes(result.render_png(outline="segmentation" in paths))
        if "label_table" in paths:
            write_table(
                [{"index": index, "name": name} for index, name in enumerate(TISSUE_NAMES)], paths["label_table"]
            )
        if "kspace" in paths:
            np.save(paths["kspace"], np.asarray(result.kspace))
        if "enhanced_dicom" in paths:
            _write_dicom(result, paths["enhanced_dicom"])
        if "report" in paths:
            _write_report(result, paths["report"])
        for future in futures:
            future.result()


def _write_dicom(result: Result, enhanced_directory: Path) -> None:
    from ksurf.io.writers.dicom import Derivation, write_series  # pydicom is slow to import

    volumes = {"enhanced": result.enhanced, "uncertainty": result.uncertainty}
    stem = enhanced_directory.name.removesuffix(RESULT_SUFFIXES["enhanced_dicom"])
    metadata = result.metadata
    derivation = Derivation(
        key=compute_digest([metadata.ksurf_version, metadata.model.sha256, metadata.options, metadata.input.contrast]),
        windows=compute_result_windows(result.plain, metadata.output.intensity_scale),
        comments=[format_for_cli(warning) for warning in metadata.warnings],
        other_scans=[
            scan for scan, record in zip(result.other_scans, metadata.fusion[1:], strict=True) if record.weight
        ],
    )
    write_series(volumes, result.scan, enhanced_directory.parent, stem, derivation)


def _write_report(result: Result, path: Path) -> None:
    from ksurf.reporting.scan_report import ReportVolumes, write_scan_report  # Jinja is slow to import

    volumes = ReportVolumes(
        input_image=result.plain,
        data_consistent_image=result.measured,
        enhanced=result.enhanced,
        uncertainty=result.uncertainty,
    )
    write_scan_report(volumes, result.scan, result.metadata, path)
