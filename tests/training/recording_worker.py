"""`ksurf` for torchrun: each process also records a checksum of each batch, and its final weights."""

import json
import os
import sys

import torch

from ksurf.cli import main
from ksurf.training.cascade import trainer
from ksurf.training.loop import run_training_loop


def run_recorded_training_loop(task, *arguments):
    get_batch = task.get_batch
    checksums = {}

    def get_recorded_batch(step, process_index):
        batch = get_batch(step, process_index)
        checksums[step] = float(batch.inputs.image.abs().sum())
        return batch

    task.get_batch = get_recorded_batch
    progress = run_training_loop(task, *arguments)
    weights = torch.nn.utils.parameters_to_vector(task.network.parameters()).tolist()
    record_path = task.directory / f"process{os.environ['RANK']}.json"
    record_path.write_text(json.dumps({"checksums": checksums, "weights": weights}))
    return progress


if __name__ == "__main__":
    trainer.run_training_loop = run_recorded_training_loop
    sys.exit(main())
