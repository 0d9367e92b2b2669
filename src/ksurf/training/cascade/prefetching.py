"""Drawing batch plans ahead of a GPU, in worker processes."""

import os
import sys
from collections.abc import Iterator

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from ksurf.training.cascade.plans import BatchPlan, BatchPlanner

MAX_WORKER_COUNT = 10
RESERVED_CORE_COUNT = 2  # for the threads that launch the forward and the backward pass


class _Plans(Dataset[BatchPlan]):
    """The plan of each step, for one process of the run."""

    def __init__(self, planner: BatchPlanner, batch_size: int, seed: int, process_index: int) -> None:
        self.planner = planner
        self.batch_size = batch_size
        self.seed = seed
        self.process_index = process_index

    def __getitem__(self, step: int) -> BatchPlan:
        shared_rng = np.random.default_rng([self.seed, step, 0])
        rng = np.random.default_rng([self.seed, step, 1 + self.process_index])
        return self.planner.sample_plan(self.batch_size, shared_rng, rng)


class PlanPrefetcher:
    """Returns plans that depend only on the seed, the step and the process. Consecutive steps are prefetched."""

    def __init__(self, planner: BatchPlanner, batch_size: int, seed: int, device: torch.device) -> None:
        self.settings = (planner, batch_size, seed)
        spare_core_count = (os.cpu_count() or 1) // max(1, torch.cuda.device_count()) - RESERVED_CORE_COUNT
        self.worker_count = min(max(spare_core_count, 0), MAX_WORKER_COUNT) if device.type == "cuda" else 0
        self.next_key: tuple[int, int] | None = None
        self.plans: Iterator[BatchPlan] = iter(())

    def get_plan(self, step: int, process_index: int) -> BatchPlan:
        if self.next_key != (step, process_index):
            loader = DataLoader(
                _Plans(*self.settings, process_index),
                batch_size=None,
                sampler=range(step, sys.maxsize),
                num_workers=self.worker_count,
                generator=torch.Generator(),  # leaves the global generator unchanged
            )
            self.plans = iter(loader)
        self.next_key = (step + 1, process_index)
        return next(self.plans)
