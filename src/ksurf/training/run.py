"""The `train` entry point: resolve the recipe, claim the run directory, and call the method's trainer."""

from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from ksurf.core.devices import choose_device
from ksurf.core.errors import KsurfError
from ksurf.core.progress import create_progress
from ksurf.datasets.discovery import has_t2w_or_flair
from ksurf.datasets.splits import split_subjects
from ksurf.methods.manifest import MANIFEST_NAME
from ksurf.methods.model_io import Model, is_shipped_model, load_model
from ksurf.training.cascade.config import CascadeRecipe
from ksurf.training.config import Recipe
from ksurf.training.loop import create_accelerator
from ksurf.training.recipe import load_recipe
from ksurf.training.registry import get_trainer
from ksurf.training.resuming import (
    RunInputs,
    has_earlier_shipped_start,
    is_t1w_only_run,
    load_resumed_recipe,
    open_training_directory,
)
from ksurf.training.trainer import TrainingRun

SHIPPED_MODEL_NAME = "shipped"


def train(
    data: str | Path,
    folder: str | Path,
    recipe: Recipe | str | Path | None = None,
    *,
    method: str | None = None,
    scanner: str | Path | None = None,
    start: Model | str | Path | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    device: str = "auto",
    quiet: bool = False,
) -> Path:
    """Train and calibrate a model on low-field scans that are simulated from high-field ones.

    An interrupted run resumes from its last checkpoint, with its own recipe and start model if `recipe` and `start`
    are None.

    Parameters
    ----------
    data
        A directory of high-field NIfTI files. The cascade trains on T1w, T2w and FLAIR, the other methods on T1w.
    folder
        The run directory, which receives the model, the checkpoint, the recipe and the training history.
    recipe
        A TOML file, or a bundled recipe: "cascade", "refine", "gpu", "paper", "laptop" or "smoke". A new run defaults
        to "cascade", or to "paper" for the other methods. The paper's networks have no default on a CPU.
    method
        Replaces the recipe's method.
    scanner
        A scanner preset or profile file to train for. Only for the cascade.
    start
        The model whose weights initialize the network, or "shipped". Only for the cascade.
    minutes, steps
        Replace the recipe's time and step budgets. Both count the whole run, not this call.
    device
        "auto", "cpu", "cuda", "cuda:N" or "mps".
    quiet
        Hide the progress bars.

    Returns
    -------
    Path
        The model directory, which `load_model` and `enhance` accept.

    Raises
    ------
    KsurfError
        If the data or the recipe is invalid, if the gradient stays non-finite, or if `folder` is locked or holds a
        run with other data or with another setting than the budget.
    """
    directory = Path(folder)
    torch_device = choose_device(device)
    inherits_start = recipe is None and start is None
    recipe_path = Path(recipe) if isinstance(recipe, str | Path) and Path(recipe).is_file() else None
    recipe = _override_budget(_select_recipe(recipe, method, directory, torch_device.type), minutes, steps)
    trainer = get_trainer(recipe.method)
    if (scanner or start) and not trainer.supports_fine_tuning:
        raise KsurfError(f"the method {recipe.method} follows the paper's protocol. Leave out `scanner` and `start`.")
    all_contrasts = trainer.supports_all_contrasts and not (is_t1w_only_run(directory) and has_t2w_or_flair(Path(data)))
    training_files, held_out_files = split_subjects(Path(data), all_contrasts=all_contrasts)
    start_model = load_start_model(start) if start else None
    if start_model and has_earlier_shipped_start(directory) and is_shipped_model(start_model):
        # The command is the same, but the shipped model is now another one. The checkpoint has the weights.
        recipe = _restore_network(recipe, directory)
        start_model, inherits_start = None, True
    recipe = trainer.resolve_recipe(recipe, training_files, scanner, start_model)
    inputs = RunInputs(
        training_files,
        held_out_files,
        recipe_path=recipe_path,
        start_path=find_start_manifest(start),
        start_sha256=start_model.sha256 if start_model else None,
        inherits_start=inherits_start,
        all_contrasts=all_contrasts,
    )
    accelerator = create_accelerator(torch_device, recipe.optimization)
    with ExitStack() as stack:
        start_sha256 = None
        if accelerator.is_main_process:  # the other processes write nothing
            start_sha256 = stack.enter_context(open_training_directory(directory, recipe, inputs))
        if not trainer.is_finished(recipe, directory):
            run = TrainingRun(training_files, held_out_files, directory, accelerator, start_model, start_sha256)
            with create_progress(quiet=quiet or not accelerator.is_main_process) as progress_bars:
                trainer.train_model(recipe, run, progress_bars)
    accelerator.end_training()
    return directory / "model"


def load_start_model(start: Model | str | Path) -> Model:
    if isinstance(start, Model):
        return start
    return load_model(None if str(start) == SHIPPED_MODEL_NAME else start, "cascade")


def find_start_manifest(start: Model | str | Path | None) -> Path | None:
    """Return the manifest file that `start` is loaded from, if `start` is a path."""
    if not isinstance(start, str | Path) or str(start) == SHIPPED_MODEL_NAME:
        return None
    candidates = (Path(start, "model", MANIFEST_NAME), Path(start, MANIFEST_NAME))
    return next(filter(Path.is_file, candidates), None)


def _select_recipe(recipe: Recipe | str | Path | None, method: str | None, directory: Path, device_type: str) -> Recipe:
    """Return the given recipe, or else that of the run in `directory`, or else the default of `method`."""
    if isinstance(recipe, Recipe):
        return recipe
    if recipe:
        return load_recipe(recipe, method)
    if resumed_recipe := load_resumed_recipe(directory, method):
        return resumed_recipe
    default_recipe = load_recipe(None, method)
    get_trainer(default_recipe.method).check_default_recipe(default_recipe.method, device_type)
    return default_recipe


def _restore_network(recipe: Recipe, directory: Path) -> Recipe:
    """Return `recipe` with the network that the run in `directory` took from its start model."""
    resumed_recipe = load_resumed_recipe(directory, recipe.method)
    if isinstance(recipe, CascadeRecipe) and isinstance(resumed_recipe, CascadeRecipe) and not recipe.resize_start:
        return replace(recipe, network=resumed_recipe.network)
    return recipe


def _override_budget(recipe: Recipe, minutes: float | None, steps: int | None) -> Recipe:
    optimization = recipe.optimization
    for name, value in {"minutes": minutes, "steps": steps}.items():
        if value is None:
            continue
        if not value > 0:  # also rejects NaN
            raise KsurfError(f"`{name}` must be above zero, got {value}.")
        optimization = replace(optimization, **{name: value})
    return replace(recipe, optimization=optimization)
