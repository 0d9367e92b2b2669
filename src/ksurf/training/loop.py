"""The data-parallel training loop: learning rate schedule, gradient clipping, weight EMA and checkpointing."""

import copy
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.state import AcceleratorState
from torch import Tensor, nn

from ksurf.core.devices import has_fast_bfloat16
from ksurf.core.errors import KsurfError
from ksurf.training.checkpoint import CHECKPOINT_FILE, CheckpointRecord, TrainingProgress, TrainingState
from ksurf.training.config import OptimizationConfig
from ksurf.training.identity import ScoreDefinition
from ksurf.training.optimizers import create_optimizers

MAX_CONSECUTIVE_SKIPPED_STEPS = 25
GPU_STEPS_PER_REPORT = 16  # reading a loss waits for the GPU, so the losses of this many steps are read together
EMA_WARMUP_FACTOR = 10  # the EMA spans at most a tenth of the steps so far
NON_FINITE_SCORE_DB = -999.0  # JSON has no NaN
StepCallback = Callable[[float, int, float], None]  # receives the completed fraction, the step and its loss


class Task(Protocol):
    """The part of training that differs between networks. `objective` holds `network`, and maps a batch to its loss."""

    network: nn.Module
    objective: nn.Module
    score_definition: ScoreDefinition

    def get_batch(self, step: int, process_index: int) -> Any:
        """Return a batch that depends only on the arguments, so that a resumed run equals an uninterrupted one."""

    def compute_score(self, network: Any) -> float:
        """Return the validation score in dB; higher is better."""

    def save_artifacts(self, network: Any, progress: TrainingProgress, *, is_best: bool) -> None:
        """Write the plots and tables of a checkpoint and, if it has the best score so far, the model."""


def create_accelerator(device: torch.device, config: OptimizationConfig) -> Accelerator:
    """Create an accelerator, which replaces any earlier one in this process."""
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    use_bfloat16 = has_fast_bfloat16(device) if config.precision == "auto" else config.precision == "bfloat16"
    # Accelerate keeps the first precision and device in a singleton, and has no public way to change them.
    AcceleratorState._reset_state(reset_partial_state=True)
    return Accelerator(
        cpu=device.type == "cpu",
        mixed_precision="bf16" if use_bfloat16 else "no",
        # A batch of images leaves the k-space layers unused.
        kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
    )


def get_completed_fraction(progress: TrainingProgress, config: OptimizationConfig) -> float:
    """Return the used fraction of the step budget or of the time budget, whichever is larger."""
    return min(1.0, max(progress.step / config.steps, progress.seconds / 60 / config.minutes))


def compute_learning_rate_factor(progress: TrainingProgress, config: OptimizationConfig) -> float:
    """Evaluate the warmup-stable-decay schedule, which falls linearly to zero at the end of the budget."""
    warmup = (progress.step + 1) / config.warmup_steps
    decay = (1 - get_completed_fraction(progress, config)) / max(config.decay_fraction, 1e-12)
    return min(1.0, warmup, decay)


def run_training_loop(
    task: Task,
    config: OptimizationConfig,
    accelerator: Accelerator,
    directory: Path,
    on_step: StepCallback = lambda *_: None,
    steps_per_epoch: int | None = None,
) -> TrainingProgress:
    """Train until the budget is spent, resuming from the checkpoint in `directory` if there is one.

    With `steps_per_epoch`, each epoch also ends in a checkpoint.
    """
    loop = _TrainingLoop(task, config, accelerator, directory)
    progress = loop.state.progress
    losses: list[float] = []
    checkpoint_seconds = progress.seconds
    while get_completed_fraction(progress, config) < 1:
        step_count = 1 if accelerator.device.type == "cpu" else GPU_STEPS_PER_REPORT
        step_count = min(step_count, config.steps - progress.step)
        if steps_per_epoch is not None:
            step_count = min(step_count, steps_per_epoch - progress.step % steps_per_epoch)
        step_losses = loop.run_steps(step_count)
        losses.extend(filter(math.isfinite, step_losses))
        completed_fraction = get_completed_fraction(progress, config)
        on_step(completed_fraction, progress.step, sum(step_losses) / step_count)
        is_interval_over = progress.seconds - checkpoint_seconds >= 60 * config.checkpoint_minutes
        is_epoch_over = steps_per_epoch is not None and progress.step % steps_per_epoch == 0
        if losses and (is_interval_over or is_epoch_over or completed_fraction == 1):
            if accelerator.is_main_process:
                loop.save_checkpoint(sum(losses) / len(losses))
            losses = []
            checkpoint_seconds = progress.seconds
    accelerator.wait_for_everyone()
    accelerator.free_memory()
    return progress


class _TrainingLoop:
    def __init__(self, task: Task, config: OptimizationConfig, accelerator: Accelerator, directory: Path) -> None:
        self.task = task
        self.config = config
        self.accelerator = accelerator
        self.directory = directory
        network = task.network.to(accelerator.device)
        ema_network = copy.deepcopy(network).requires_grad_(requires_grad=False)
        self.state = TrainingState(network, ema_network, create_optimizers(network, config))
        self.peak_learning_rates = [group["lr"] for group in self._get_parameter_groups()]
        if (directory / CHECKPOINT_FILE).exists():
            self.state.load_checkpoint(directory)
        self.objective = accelerator.prepare(task.objective)
        self.parameters = list(network.parameters())
        self.weight_pairs = list(zip(ema_network.state_dict().values(), network.state_dict().values(), strict=True))
        self.consecutive_skipped_steps = 0
        self.previous_step_time = time.monotonic()

    def run_steps(self, step_count: int) -> list[float]:
        """Train on `step_count` batches, and return their losses: NaN where the gradient was not finite.

        The losses and the duration are averaged over the processes, so that all stop at the same step.
        """
        values = torch.stack([self.run_step() for _ in range(step_count)])
        now = time.monotonic()
        values = torch.cat([values, values.new_full((1,), now - self.previous_step_time)])
        self.previous_step_time = now
        *losses, seconds = self.accelerator.reduce(values, "mean").tolist()
        self.state.progress.seconds += seconds
        for loss in losses:
            if math.isfinite(loss):
                self.consecutive_skipped_steps = 0
            else:
                self._record_skipped_step()
        return losses

    def run_step(self) -> Tensor:
        """Train on one batch, with no host synchronization on a GPU, and return the loss."""
        progress = self.state.progress
        factor = compute_learning_rate_factor(progress, self.config)
        for group, peak_learning_rate in zip(self._get_parameter_groups(), self.peak_learning_rates, strict=True):
            group["lr"] = peak_learning_rate * factor
        loss = self.objective(self.task.get_batch(progress.step, self.accelerator.process_index))
        self.accelerator.backward(loss)
        is_finite = nn.utils.clip_grad_norm_(self.parameters, self.config.clip_norm).isfinite()
        if not is_finite.is_cpu:  # a branch would wait for the GPU, so a non-finite gradient becomes zero instead
            for parameter in self.parameters:
                if parameter.grad is not None:
                    parameter.grad.nan_to_num_(0, 0, 0)
        if not is_finite.is_cpu or is_finite:
            self._update_weights()
        for parameter in self.parameters:
            parameter.grad = None
        progress.step += 1
        return loss.detach().float().masked_fill(~is_finite, math.nan)

    @torch.no_grad()
    def save_checkpoint(self, mean_loss: float) -> None:
        """Validate the EMA network, and write the task's artifacts and then the checkpoint."""
        progress = self.state.progress
        definition = self.task.score_definition
        score = self.task.compute_score(self.state.ema_network.eval())
        if not math.isfinite(score):
            score = NON_FINITE_SCORE_DB
        is_best = all(score >= record.score for record in progress.history if definition.is_comparable(record.score_id))
        record = CheckpointRecord(progress.step, progress.seconds / 60, mean_loss, score, definition.compute_hash())
        progress.history.append(record)
        self.task.save_artifacts(self.state.ema_network, progress, is_best=is_best)
        self.state.save_checkpoint(self.directory)

    def _get_parameter_groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.state.optimizers for group in optimizer.param_groups]

    def _update_weights(self) -> None:
        for optimizer in self.state.optimizers:
            optimizer.step()
        ema_rate = 1 / min(self.config.ema_steps, 1 + self.state.progress.step / EMA_WARMUP_FACTOR)
        ema_values, values = zip(*(pair for pair in self.weight_pairs if pair[0].is_floating_point()), strict=True)
        torch._foreach_lerp_(ema_values, values, ema_rate)
        for ema_value, value in self.weight_pairs:
            if not value.is_floating_point():
                ema_value.copy_(value)

    def _record_skipped_step(self) -> None:
        self.state.progress.skipped_steps += 1
        self.consecutive_skipped_steps += 1
        if self.consecutive_skipped_steps == MAX_CONSECUTIVE_SKIPPED_STEPS:
            raise KsurfError(
                f"{self.directory}: the gradient was not finite for {MAX_CONSECUTIVE_SKIPPED_STEPS} consecutive steps. "
                "The last checkpoint is kept. Train into a new output directory with an optimisation.learning_rate "
                f"below {self.config.learning_rate:g}."
            )
