"""Constants of a session: the scans of one head that are fused."""

from ksurf.core.errors import KsurfError

MAX_FUSED_SCAN_COUNT = 6
DEFAULT_MOTION = 8.0  # of a simulated head between scans, in degrees and in mm


def check_fused_scan_count(scan_count: int) -> None:
    if not 2 <= scan_count <= MAX_FUSED_SCAN_COUNT:
        raise KsurfError(
            f"fusion takes 2 to {MAX_FUSED_SCAN_COUNT} scans of one head and one contrast, got {scan_count}. "
            "Give the scans of one session, or leave out `fuse=True`."
        )
