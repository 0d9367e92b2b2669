"""What both servers need: a log without patient identifiers, a loaded model and a checked address."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ksurf.core.errors import KsurfError
from ksurf.enhancement.enhance import enhance_scan
from ksurf.enhancement.inputs import parse_enhance_options
from ksurf.io.reading import from_array
from ksurf.workflows.batch.jobs import BatchConfig
from ksurf.workflows.batch.worker import Worker

LOGGER = logging.getLogger("ksurf")
MAX_PORT = 65535
WARM_UP_SHAPE = (48, 48, 4)


@contextmanager
def wrap_bind_errors(host: str, port: int) -> Iterator[None]:
    if not 0 <= port <= MAX_PORT:
        raise KsurfError(f"`port` must be in [0, {MAX_PORT}], got {port}.")
    try:
        yield
    except OSError as error:
        raise KsurfError(
            f"cannot listen on {host}:{port} ({error.strerror}). Choose another `port` or `host`."
        ) from error


def create_worker(
    method: str | None, model: str | Path | None, device: str, thread_count: int | None, *, keep_contrast: bool
) -> Worker:
    config = BatchConfig(
        method=method,
        model_directory=None if model is None else Path(model),
        options=parse_enhance_options(keep_contrast=keep_contrast),
        device=device,
        thread_count=thread_count,
    )
    return Worker(config)


def warm_up(worker: Worker) -> None:
    """Load the model and enhance a tiny scan, so that the first client waits for no import."""
    warnings.filterwarnings("ignore", module="pydicom|pynetdicom")  # they quote the header values that they warn of
    data = np.random.default_rng(0).random(WARM_UP_SHAPE, np.float32)
    scan = from_array(data, axes="x,y,z", voxel_size=(2, 2, 5))
    enhance_scan(scan, worker.config.options, model=worker.model, device=worker.config.device)
