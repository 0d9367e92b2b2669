"""The interface between `train` and the training procedure of a family of methods."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from accelerate import Accelerator
from rich.progress import Progress

from ksurf.methods.model_io import Model
from ksurf.training.config import Recipe
from ksurf.training.loop import StepCallback
from ksurf.training.run_directory import Identity


@dataclass(frozen=True, eq=False)
class TrainingRun:
    """The inputs of one call of `train`, besides the recipe.

    `start_sha256` identifies the model that the run started from, even if it resumes without `start_model`.
    """

    training_files: Sequence[Path]
    held_out_files: Sequence[Path]
    directory: Path
    accelerator: Accelerator
    start_model: Model | None
    start_sha256: str | None


class Trainer[R: Recipe](ABC):
    """The training procedure of a family of methods. `training.registry` maps each method to one."""

    recipe_type: type[R]
    default_recipe: str
    recipe_aliases: Mapping[str, str] = {}  # bundled recipes that have another file name for this trainer
    output_patterns: tuple[str, ...]  # the glob patterns that a run owns in its directory
    first_member_directory: str  # holds the first network's checkpoint, relative to the run directory
    supports_fine_tuning = False  # whether `train` accepts `scanner` and `start`
    supports_all_contrasts = False  # whether it trains on T2w and FLAIR files besides T1w

    def check_default_recipe(self, method: str, device_type: str) -> None:  # noqa: B027 (an optional hook)
        """Raise if a new run of `method` on this type of device must not use `default_recipe` implicitly."""

    @abstractmethod
    def resolve_recipe(
        self, recipe: R, training_files: Sequence[Path], scanner: str | Path | None, start_model: Model | None
    ) -> R:
        """Return `recipe` with the settings that follow from the data, `scanner` and `start_model`."""

    @abstractmethod
    def identify_training_data(self, recipe: R, training_files: Sequence[Path]) -> Identity:
        """Return the identity of the selected `training_files`, and of other files that `recipe` names."""

    @abstractmethod
    def is_finished(self, recipe: R, directory: Path) -> bool:
        """Return whether `directory` holds the calibrated model for the whole budget of `recipe`."""

    @abstractmethod
    def train_model(self, recipe: R, run: TrainingRun, progress_bars: Progress) -> None:
        """Train or resume, calibrate, and write the model to `run.directory / "model"`."""


def add_training_bar(progress_bars: Progress) -> StepCallback:
    """Add a progress bar, and return the callback that updates it."""
    bar = progress_bars.add_task("training", total=1, note="")

    def update_bar(completed_fraction: float, step: int, loss: float) -> None:
        progress_bars.update(bar, completed=completed_fraction, note=f"step {step}, loss {loss:.3f}")

    return update_bar
