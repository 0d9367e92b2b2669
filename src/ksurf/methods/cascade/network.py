"""The cascade network: unrolled optimization with CG data consistency, then a super-resolution U-Net."""

# These attribute names, here and in layers.py, are state-dict keys of saved models and checkpoints. They and the
# order in which parameters are registered cannot change without a new model format version.
#   embed     MLP from the conditioning vector to the embedding
#   trust     linear layer that predicts the regularization weights of data consistency
#   rounds    the unrolled iterations
#   within    in-plane convolution
#   across    through-plane convolution
#   steering  linear layer that predicts the FiLM gain and shift
#   bound     output head for the log of the error quantile
#   tissue    output head for the tissue logits

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Annotated

import msgspec
import torch
from torch import Tensor, nn

from ksurf.core.geometry import round_voxel_count
from ksurf.core.tissues import TISSUE_NAMES
from ksurf.methods.cascade.conditioning import BASIC_CONDITIONING_SIZE, CONDITIONING_SIZE
from ksurf.methods.cascade.inputs import CascadeInput
from ksurf.methods.cascade.layers import (
    EMBEDDING_SIZE,
    ResidualStack,
    add_upsampled,
    apply_in_slabs,
    depth_to_space,
    init_zeros,
    map_planes,
    space_to_depth,
)
from ksurf.operators.data_consistency import solve_data_consistency
from ksurf.operators.resampling import resize_axis

Width = Annotated[int, msgspec.Meta(ge=4, le=512)]
Count = Annotated[int, msgspec.Meta(ge=1, le=16)]

MAX_INTENSITY = 10.0  # normalized; about the maximum in the training data
BLOCK_PIXELS = 4  # channels for each input channel after space-to-depth
# Fixed offsets and gains that bring the layers' inputs and outputs to order 1.
INPUT_MEAN = 0.7
INPUT_GAIN = 3.0
OUTPUT_GAIN = 0.1
DATA_RESIDUAL_GAIN = 3
REMOVED_SIGNAL_GAIN = 2
HIDDEN_STATE_GAIN = 0.7
LOG_QUANTILE_OFFSET = -2.3
TISSUE_LOGIT_GAIN = 3
LOG_WEIGHT_GAIN = 2
MAX_LOG_WEIGHT = 4
INITIAL_REGULARIZATION_WEIGHTS = (0.1, 1.0)  # real part, imaginary part


class CascadeConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The architecture: the `network` table of a recipe and of model.json."""

    voxel_mm: Annotated[float, msgspec.Meta(ge=0.5, le=4)] = 1.0
    iteration_count: Count = msgspec.field(default=5, name="rounds")
    iteration_width: Width = msgspec.field(default=48, name="round_width")
    iteration_blocks: Count = msgspec.field(default=2, name="round_blocks")
    widths: Annotated[tuple[Width, ...], msgspec.Meta(min_length=2, max_length=5)] = (64, 96, 128)
    blocks_down: Count = 2
    blocks_up: Count = 2
    subslices: Count = 5
    contrast_conditioning: bool = False  # inputs for the scan's contrast and for `keep_contrast`
    tissue_head: bool = False


@dataclass(frozen=True, eq=False)
class Prediction:
    """The cascade's output for a batch, in normalized intensity. For images, the last two fields are the input."""

    image: Tensor  # (batch, x, y, z) at the model's voxel size
    log_error_quantile: Tensor  # log of the 90th percentile of the absolute error, shaped like `image`
    tissue_logits: Tensor | None  # (batch, tissue, x / 2, y / 2, z), in the order of `TISSUE_NAMES`
    low_field: Tensor  # the first stage's complex image, on the acquisition grid
    data_consistent_image: Tensor  # its magnitude with the acquired samples restored


def scale_input(planes: Tensor) -> Tensor:
    """Clip and scale a layer input. A far brighter spike would destabilize the layers; the skip path preserves it."""
    return INPUT_GAIN * planes.clamp(-MAX_INTENSITY, MAX_INTENSITY)


class UnrolledIteration(nn.Module):
    """The learned regularizer of one iteration: a residual CNN that passes a hidden state to the next."""

    def __init__(self, width: int, block_count: int) -> None:
        super().__init__()
        self.stem = nn.Conv2d(4 * BLOCK_PIXELS, width, 3, padding=1)
        self.blocks = ResidualStack(width, block_count)
        self.head = init_zeros(nn.Conv2d(width, 2 * BLOCK_PIXELS, 3, padding=1))

    def forward(
        self, image: Tensor, data_residual: Tensor, hidden_state: Tensor | None, embedding: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the updated complex `image` (batch, x, y, slice) and the new hidden state."""
        parts = [torch.view_as_real(image - INPUT_MEAN), DATA_RESIDUAL_GAIN * torch.view_as_real(data_residual)]
        planes = scale_input(torch.cat([part.permute(0, 3, 4, 1, 2) for part in parts], dim=2))
        del parts  # full-size temporaries

        def compute_features(slab: slice) -> Tensor:
            features = self.stem(space_to_depth(planes.flatten(0, 1)[slab]))
            if hidden_state is not None:
                features = features.add(hidden_state[slab], alpha=HIDDEN_STATE_GAIN)
            return self.blocks(features, embedding)

        features = apply_in_slabs(compute_features, planes[:, :, 0].shape, len(self.blocks))
        update = OUTPUT_GAIN * depth_to_space(self.head(features), image.shape[1:]).unflatten(0, (len(image), -1))
        return image + torch.complex(*update.unbind(2)).movedim(1, -1), features


def _create_pointwise_head(width: int, channel_count: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(width, width, 1), nn.SiLU(), init_zeros(nn.Conv2d(width, channel_count, 1)))


def _apply_image_head(head: nn.Module, size: tuple[int, int], features: Tensor) -> Tensor:
    return depth_to_space(head(features), size).contiguous()


class SuperResolutionUNet(nn.Module):
    """Predicts a correction, a log error quantile and tissue logits for the sub-slices of each thick slice."""

    def __init__(self, config: CascadeConfig) -> None:
        super().__init__()
        widths = config.widths
        self.image_channels = BLOCK_PIXELS * config.subslices
        self.stem = nn.Conv2d(2 * BLOCK_PIXELS, widths[0], 3, padding=1)
        self.encoders = nn.ModuleList(ResidualStack(width, config.blocks_down) for width in widths)
        self.downs = nn.ModuleList(nn.Conv2d(fine, coarse, 2, stride=2) for fine, coarse in pairwise(widths))
        self.ups = nn.ModuleList(nn.Conv2d(coarse, BLOCK_PIXELS * fine, 1) for fine, coarse in pairwise(widths))
        self.decoders = nn.ModuleList(ResidualStack(width, config.blocks_up) for width in widths[:-1])
        self.head = init_zeros(nn.Conv2d(widths[0], self.image_channels, 3, padding=1))
        self.bound = _create_pointwise_head(widths[0], self.image_channels)
        self.heads = [self.head, self.bound]
        if config.tissue_head:
            self.tissue = _create_pointwise_head(widths[0], len(TISSUE_NAMES) * config.subslices)
            self.heads.append(self.tissue)
        # In slices: each residual block adds one.
        self.receptive_radius = len(self.encoders) * config.blocks_down + len(self.decoders) * config.blocks_up

    def forward(self, planes: Tensor, embedding: Tensor) -> list[Tensor]:
        """Map (batch, slice, channel, x, y) to the output of each head, in float32.

        The correction and the log error quantile have shape (batch, sub-slice, x, y), and the tissue logits
        (batch, sub-slice, tissue, x / 2, y / 2).
        """
        batch_size, _, _, nx, ny = planes.shape
        multiple = 2 ** len(self.encoders)

        def predict_slab(slab: slice) -> Tensor:
            features = self.stem(space_to_depth(planes.flatten(0, 1)[slab], multiple))
            skips = []
            for encoder, downsampler in zip(self.encoders, self.downs, strict=False):
                skips.append(encoder(features, embedding))
                features = downsampler(skips[-1])
            features = self.encoders[-1](features, embedding)
            for upsampler, decoder in zip(reversed(self.ups), reversed(self.decoders), strict=True):
                features = decoder(add_upsampled(skips.pop(), upsampler(features)), embedding)
            return features

        features = apply_in_slabs(predict_slab, planes[:, :, 0].shape, self.receptive_radius)
        image_heads, tissue_heads = self.heads[:2], self.heads[2:]
        outputs = [
            map_planes(partial(_apply_image_head, head, (nx, ny)), features).reshape(batch_size, -1, nx, ny)
            for head in image_heads
        ]
        for head in tissue_heads:
            logits = map_planes(head, features)[..., : (nx + 1) // 2, : (ny + 1) // 2].float()
            outputs.append(logits.reshape(batch_size, -1, len(TISSUE_NAMES), *logits.shape[-2:]))
        return outputs


class Cascade(nn.Module):
    """Both stages, for a batch of scans on one grid. docs/cascade.md gives their equations."""

    def __init__(self, config: CascadeConfig) -> None:
        super().__init__()
        self.config = config
        self.conditioning_size = CONDITIONING_SIZE if config.contrast_conditioning else BASIC_CONDITIONING_SIZE
        self.embed = nn.Sequential(
            nn.Linear(self.conditioning_size, EMBEDDING_SIZE),
            nn.SiLU(),
            nn.Linear(EMBEDDING_SIZE, EMBEDDING_SIZE),
            nn.SiLU(),
        )
        self.trust = init_zeros(nn.Linear(EMBEDDING_SIZE, 2 * config.iteration_count))
        self.rounds = nn.ModuleList(
            UnrolledIteration(config.iteration_width, config.iteration_blocks) for _ in range(config.iteration_count)
        )
        self.unet = SuperResolutionUNet(config)

    def forward(self, inputs: CascadeInput, *, mirror_averaging: bool = False) -> Prediction:
        """`mirror_averaging` is the test-time augmentation of the U-Net in models of 0.2.0."""
        embedding = self.embed(inputs.conditioning[:, : self.conditioning_size])
        low_field = magnitude = inputs.image
        removed_signal = torch.zeros_like(inputs.image.real)
        if inputs.apply_normal is not None:
            low_field = self.reconstruct_low_field(inputs.image, inputs.apply_normal, embedding)
            # The U-Net's input has the acquired samples restored, so nothing that the first stage removed is lost.
            magnitude = (low_field + inputs.image - inputs.apply_normal(low_field)).abs()
            removed_signal = magnitude - low_field.abs()
        images = torch.stack([magnitude.movedim(-1, 1), removed_signal.movedim(-1, 1)], dim=2).movedim(1, -1)
        images = images[:, :, *inputs.fov_slices]
        outputs = self.super_resolve(images, inputs, embedding, mirror_averaging=mirror_averaging)
        return Prediction(*outputs, low_field, images[:, 0])

    def reconstruct_low_field(
        self, adjoint_image: Tensor, apply_normal: Callable[[Tensor], Tensor], embedding: Tensor
    ) -> Tensor:
        """Run stage 1: estimate the complex images (batch, x, y, slice) of a fully sampled, noise-free acquisition."""
        log_weights = (LOG_WEIGHT_GAIN * self.trust(embedding).float()).clamp(-MAX_LOG_WEIGHT, MAX_LOG_WEIGHT)
        factors = log_weights.exp().unflatten(1, (-1, 2)).unbind(2)
        all_weights = [factor * weight for factor, weight in zip(factors, INITIAL_REGULARIZATION_WEIGHTS, strict=True)]
        image = adjoint_image.real.to(adjoint_image.dtype)
        hidden_state = None
        for iteration, weights in zip(self.rounds, torch.stack(all_weights, dim=2).unbind(1), strict=True):
            image, residual = solve_data_consistency(apply_normal, adjoint_image, image, weights)
            image, hidden_state = iteration(image, residual, hidden_state, embedding)
        return image

    def super_resolve(
        self, images: Tensor, inputs: CascadeInput, embedding: Tensor, *, mirror_averaging: bool
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Run stage 2: return the image, its log error quantile and the tissue logits at the model's voxel size.

        `images` (batch, 2, x, y, slice) holds the data-consistent magnitude, and the part of it that stage 1 removed.
        """
        steps = [self.config.voxel_mm / size for size in inputs.voxel_mm]
        nx, ny, nz = (round_voxel_count(size / step) for size, step in zip(images.shape[2:], steps, strict=True))
        planes = images.clamp(max=MAX_INTENSITY).movedim(-1, 1)
        magnitude, removed_signal = resize_axis(resize_axis(planes, nx, steps[0], 3), ny, steps[1], 4).unbind(2)
        planes = scale_input(torch.stack([magnitude - INPUT_MEAN, REMOVED_SIGNAL_GAIN * removed_signal], dim=2))
        baseline = magnitude - removed_signal
        outputs = self.unet(planes, embedding)
        if mirror_averaging:  # the errors for the mirrored input partly differ
            mirrored_outputs = self.unet(planes.flip(-2), embedding)
            for output, mirrored in zip(outputs[:2], mirrored_outputs, strict=False):
                output.lerp_(mirrored.flip(-2), 0.5)
        subslice_step = steps[2] * self.config.subslices
        image = resize_axis(baseline, nz, steps[2], 1).add(
            resize_axis(outputs[0], nz, subslice_step, 1), alpha=OUTPUT_GAIN
        )
        log_quantile, *logits = (
            resize_axis(output, nz, subslice_step, 1, linear=True).movedim(1, -1) for output in outputs[1:]
        )
        image = image.movedim(1, -1)
        if not self.training and (spikes := (images[:, 0] - MAX_INTENSITY).clamp(min=0)).any():
            for axis, size in enumerate((nx, ny, nz)):  # interpolated separately, with a kernel that does not ring
                spikes = resize_axis(spikes, size, steps[axis], axis + 1, linear=True)
            image = image + spikes
        return image, log_quantile + LOG_QUANTILE_OFFSET, TISSUE_LOGIT_GAIN * logits[0] if logits else None
