"""Inspection of an input: its metadata, assumptions, warnings and missing read options, without running a network."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import msgspec
import numpy as np

from ksurf.core.diagnostics import Diagnostic, Repair
from ksurf.core.errors import KsurfError, SelectionRequiredError, prefix_errors
from ksurf.core.geometry import format_dimensions
from ksurf.core.provenance import DiagnosticRecord, ScanMetadata, build_diagnostic_records
from ksurf.enhancement.checks import find_scan_warnings
from ksurf.enhancement.inputs import ScanLike, load_scan, reject_bids_root
from ksurf.enhancement.metadata import describe_scan
from ksurf.enhancement.result_ownership import write_scan_png
from ksurf.io.axes import parse_resolution
from ksurf.io.format_detection import read_raw_array
from ksurf.io.paths import get_stem
from ksurf.io.raw_array import OptionRequiredError, RawArray
from ksurf.io.read_options import ReadKeywords, ReadOptions, expose_read_options
from ksurf.io.scan_builder import build_scan
from ksurf.methods.normalization import estimate_scale_and_noise
from ksurf.repair.domain import DomainMismatchError
from ksurf.repair.intensity import correct_intensities
from ksurf.repair.pipeline import repair_scan
from ksurf.repair.records import record_warning
from ksurf.repair.resolution.restoration import restore_resolution
from ksurf.reporting.kspace_image import draw_log_kspace
from ksurf.reporting.preview import draw_preview, draw_sampling_mask, encode_png
from ksurf.reporting.scan_metadata import format_scan_metadata
from ksurf.scans.scan import Scan


class ArrayMetadata(msgspec.Struct, frozen=True):
    """What is known of an input that cannot be read as a scan without more read options."""

    format: str
    shape: list[int]
    dtype: str


class Findings(msgspec.Struct, frozen=True, kw_only=True):
    """The keys that every inspection record has.

    `choices` describes each scan of the input by its value of `select`. `missing_options` maps each missing piece of
    information to the command-line option that supplies it.
    """

    choices: dict[str, str]
    assumptions: list[str] = msgspec.field(name="guesses")
    warnings: list[str]
    diagnostics: list[DiagnosticRecord]
    repairs: list[Repair]
    missing_options: dict[str, str] = msgspec.field(name="missing")


@dataclass(frozen=True, eq=False, repr=False)
class Inspection:
    """What ksurf reads from an input, as `inspect` returns it.

    Attributes
    ----------
    metadata : ScanMetadata, ArrayMetadata or None
        The typed form of the scan's properties in `record`. For an incomplete input, only those of its array, if any.
    findings : Findings
        The typed form of the choices, diagnostics and missing options in `record`.
    scan : Scan or None
        The scan, or None if it cannot be read without the options in ``record["missing"]``.
    intensity_scale : float
        The typical brain intensity, in the scan's units.
    repaired_scan : Scan or None
        The scan after the repairs that change the acquired data, or None if there are none.
    """

    metadata: ScanMetadata | ArrayMetadata | None
    findings: Findings
    scan: Scan | None = None
    intensity_scale: float = 1.0
    repaired_scan: Scan | None = None

    @property
    def record(self) -> dict[str, Any]:
        """The inspection as plain data, as `ksurf inspect --json` prints it."""
        metadata = {} if self.metadata is None else msgspec.to_builtins(self.metadata)
        return metadata | msgspec.to_builtins(self.findings)

    def format_lines(self) -> list[tuple[str, str]]:
        """Format the record as text.

        Returns
        -------
        list of (str, str)
            The label and the text of each line.
        """
        lines: list[tuple[str, str]] = []
        if isinstance(self.metadata, ScanMetadata):
            lines += format_scan_metadata(self.metadata).items()
            if self.metadata.selection:
                lines.append(("selection", self.metadata.selection))
        elif self.metadata is not None:
            lines.append(("format", self.metadata.format))
            lines.append(("shape", str(tuple(self.metadata.shape))))
            lines.append(("dtype", self.metadata.dtype))
        lines += [("choice", f"{name}: {description}") for name, description in self.findings.choices.items()]
        lines += [("assumption", message) for message in self.findings.assumptions]
        lines += [("repair", repair.message) for repair in self.findings.repairs]
        lines += [("warning", message) for message in self.findings.warnings]
        for information, option in self.findings.missing_options.items():
            lines.append(("missing", f"{information}; give it in the form {option}"))
        return lines

    def draw(self, path: str | Path, *, force: bool = False) -> None:
        """Write a PNG of the image in three orthogonal planes, its log-magnitude k-space and any sampling mask.

        Parameters
        ----------
        path : path
            A file name that ends in .png.
        force : bool
            Also replace ksurf's preview of another source.

        Raises
        ------
        KsurfError
            If read options are missing, `path` has another suffix, or it is a file that may not be replaced.
        """
        if self.scan is None:
            raise KsurfError(f"{path}: the scan cannot be drawn yet. Add the options listed as missing.")
        write_scan_png(self.scan, self._render_png(self.scan), Path(path), force=force)

    def _render_png(self, scan: Scan) -> bytes:
        kspace_images = {"log-magnitude k-space": draw_log_kspace(scan)}
        if scan.fourier:
            kspace_images["sampled k-space"] = draw_sampling_mask(self.repaired_scan or scan)
        images = {"scan": scan.compute_zero_filled()}
        if self.repaired_scan is not None:  # the first image sets the gray window
            images = {"repaired": self.repaired_scan.compute_zero_filled(), **images}
        preview = draw_preview(images, self.intensity_scale, oriented=scan.oriented, kspace_images=kspace_images)
        return encode_png(preview)

    def _repr_png_(self) -> bytes | None:
        return None if self.scan is None else self._render_png(self.scan)

    def __repr__(self) -> str:
        if not isinstance(self.metadata, ScanMetadata):
            return f"<Inspection: missing {'; '.join(self.findings.missing_options)}>"
        return (
            f"<Inspection: {self.metadata.format} {self.metadata.kind}, {format_dimensions(self.metadata.shape)} "
            f"voxels of {format_dimensions(self.metadata.voxel_mm)} mm, {len(self.findings.warnings)} warning(s)>"
        )


@expose_read_options
def inspect(
    scan: ScanLike,
    *,
    resolution: str | Sequence[float] | None = None,
    repair: bool = True,
    **read_options: Unpack[ReadKeywords],
) -> Inspection:
    """Report what ksurf reads from an input, what it assumes, and which read options are missing.

    Parameters
    ----------
    scan : Scan, path, nibabel image or Volume
        The input.
    resolution : str or sequence of float, optional
        As for `enhance`.
    repair : bool
        List the repairs that `enhance` would make, and describe the repaired scan.
    **read_options
        The keywords of `read`, of which only `contrast` applies to a `Scan`.

    Returns
    -------
    Inspection
        The record of `ksurf inspect`. An input that needs more read options is reported there, and does not raise.

    Raises
    ------
    KsurfError
        If the input is damaged or unsupported, or a read option is invalid.
    """
    options = ReadOptions.from_keywords(read_options)
    resolution_mm = parse_resolution(resolution)
    raw_array = None
    try:
        if not isinstance(scan, str | PathLike):
            return _inspect_scan(load_scan(scan, **read_options), resolution_mm, repair=repair)
        path = Path(scan)
        reject_bids_root(path)
        with prefix_errors(path), np.errstate(all="ignore"):
            raw_array = read_raw_array(path, options)
            return _inspect_scan(build_scan(raw_array, options, get_stem(path), (path,)), resolution_mm, repair=repair)
    except SelectionRequiredError as error:
        if options.select is not None:
            raise
        missing_options = {"which scan to read": f"--select {next(iter(error.choices))}"}
        return _inspect_incomplete(raw_array, missing_options, error.choices)
    except OptionRequiredError as error:
        return _inspect_incomplete(raw_array, error.missing, {})


def _inspect_scan(scan: Scan, resolution_mm: tuple[float, float, float] | None, *, repair: bool) -> Inspection:
    repaired = _repair_or_warn(scan) if repair else scan
    corrected = correct_intensities(repaired)[0] if repair else scan
    restored = restore_resolution(corrected, resolution_mm, estimate=repair)
    intensity_scale, noise_std = _measure_scan(restored)
    metadata = describe_scan(restored, intensity_scale, noise_std)
    findings = _build_findings(scan.source.assumptions, find_scan_warnings(corrected), {}, {}, restored.source.repairs)
    return Inspection(metadata, findings, scan, intensity_scale, repaired if repaired.source.repairs else None)


def _measure_scan(scan: Scan) -> tuple[float, float]:
    """Return the intensity scale and the noise std. Only a NUFFT or a separate ACS scan needs PyTorch."""
    if scan.trajectory is None and scan.calibration is None:
        return estimate_scale_and_noise(scan)
    import torch

    from ksurf.methods.preprocessing import preprocess_scan

    preprocessed = preprocess_scan(scan, torch.device("cpu"))
    return preprocessed.intensity_scale, preprocessed.network_input.noise_std * preprocessed.intensity_scale


def _repair_or_warn(scan: Scan) -> Scan:
    """Report data in the wrong domain as a warning, so that they can still be drawn."""
    try:
        return repair_scan(scan)
    except DomainMismatchError as error:
        return record_warning(scan, Diagnostic("wrong_domain", error.reason[0].upper() + error.reason[1:]))


def _inspect_incomplete(
    raw_array: RawArray | None, missing_options: dict[str, str], choices: dict[str, str]
) -> Inspection:
    """Describe an input that needs `missing_options`. `raw_array` is None if the reader itself needs them."""
    if raw_array is None:
        return Inspection(None, _build_findings((), (), missing_options, choices))
    metadata = ArrayMetadata(raw_array.format, list(raw_array.data.shape), raw_array.data.dtype.name)
    return Inspection(metadata, _build_findings(raw_array.assumptions, (), missing_options, choices))


def _build_findings(
    assumptions: Sequence[Diagnostic],
    warnings: Sequence[Diagnostic],
    missing_options: dict[str, str],
    choices: dict[str, str],
    repairs: Sequence[Repair] = (),
) -> Findings:
    return Findings(
        choices=choices,
        assumptions=[assumption.message for assumption in assumptions],
        warnings=[warning.message for warning in warnings],
        diagnostics=build_diagnostic_records(assumptions, warnings),
        repairs=list(repairs),
        missing_options=missing_options,
    )
