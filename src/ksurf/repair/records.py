"""Recording of repairs, and of warnings about unrepairable defects, in a scan's `Source`."""

from dataclasses import replace

from ksurf.core.diagnostics import Diagnostic, Repair
from ksurf.scans.scan import Scan


def record_repair(scan: Scan, repair: Repair) -> Scan:
    return replace(scan, source=replace(scan.source, repairs=(*scan.source.repairs, repair)))


def record_warning(scan: Scan, warning: Diagnostic) -> Scan:
    if warning in scan.source.warnings:
        return scan
    return replace(scan, source=replace(scan.source, warnings=(*scan.source.warnings, warning)))
