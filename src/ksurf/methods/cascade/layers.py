"""FiLM-conditioned (2+1)D residual blocks for stacks of thick slices.

Features have shape (batch * slice, channel, x, y), channels-last, and embeddings (batch, EMBEDDING_SIZE).
Every convolution is 2D, in-plane or through-plane, which all PyTorch back ends run fast. The attribute names of the
modules are state-dict keys; `network.py` lists their meanings.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

EMBEDDING_SIZE = 48
RESIDUAL_SCALE = 0.5
SLAB_PIXELS = 2**22  # the maximum that passes through a network at once, which limits its memory
CHUNK_ELEMENTS = 2**21  # temporaries of this size stay in a CPU's cache, and reuse memory without page faults
MIN_SLAB_RADII = 4  # minimum slab thickness, in receptive field radii


class ResidualBlock(nn.Module):
    """A 3 x 3 in-plane convolution with FiLM conditioning, a SiLU, and a through-plane convolution of size 3."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.within = nn.Conv2d(width, width, 3, padding=1)
        self.across = nn.Conv2d(width, width, (3, 1), bias=False)
        self.steering = init_zeros(nn.Linear(EMBEDDING_SIZE, 2 * width))
        nn.init.kaiming_uniform_(self.within.weight)

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        """Return the updated `features`. Inference on one scan updates them in place, a few slices at a time."""
        gain, shift = self.steering(embedding).float().chunk(2, dim=1)
        if len(embedding) == 1 and not torch.is_grad_enabled():
            # Scaling the kernel instead of its output saves a pass over the features.
            kernel = self.within.weight * (1 + gain[0, :, None, None, None])
            return self._update_in_chunks(features, kernel, self.within.bias + shift[0])
        rows = _view_as_rows(functional.conv2d(features, self.within.weight, padding=1), len(embedding))
        gain, shift = (values[:, None, None].to(rows.dtype) for values in (1 + gain, self.within.bias + shift))
        rows = functional.silu(torch.addcmul(shift, rows, gain))
        return features + self._mix_slices([rows[:, :1], rows, rows[:, -1:]], features.shape[2:])

    def _update_in_chunks(self, features: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        chunks = split_planes(features)
        updated_count = 0
        pending: list[Tensor] = []
        for index, chunk in enumerate(chunks):
            rows = _view_as_rows(functional.silu(functional.conv2d(chunk, kernel, bias, padding=1), inplace=True), 1)
            # A slice is updated once its successor has been activated. The end slices are replicated.
            pending = [*(pending or [rows[:, :1]]), rows, *([rows[:, -1:]] if index == len(chunks) - 1 else [])]
            update = self._mix_slices(pending, features.shape[2:])
            features[updated_count : updated_count + len(update)].add_(update)
            updated_count += len(update)
            pending = [rows[:, -2:]]
        return features

    def _mix_slices(self, rows: list[Tensor], size: torch.Size) -> Tensor:
        """Convolve the concatenated `rows` through-plane without padding, and return features of in-plane `size`."""
        mixed = functional.conv2d(torch.cat(rows, dim=1).permute(0, 3, 1, 2), RESIDUAL_SCALE * self.across.weight)
        return mixed.permute(0, 2, 3, 1).reshape(-1, *size, mixed.shape[1]).permute(0, 3, 1, 2)


def _view_as_rows(features: Tensor, batch_size: int) -> Tensor:
    """Convert (batch * slice, channel, x, y) to (batch, slice, pixel, channel)."""
    _, width, nx, ny = features.shape
    return features.permute(0, 2, 3, 1).reshape(batch_size, -1, nx * ny, width)


def split_planes(features: Tensor) -> tuple[Tensor, ...]:
    """Split `features` into views of at least two slices for inference on a CPU; otherwise return them whole."""
    if torch.is_grad_enabled() or not features.is_cpu:
        return (features,)
    return features.split(max(2, CHUNK_ELEMENTS // features[0].numel()))


def map_planes(function: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
    """Apply `function`, which treats each slice separately, to the chunks of `features`."""
    outputs = [function(chunk) for chunk in split_planes(features)]
    return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


class ResidualStack(nn.ModuleList):
    def __init__(self, width: int, block_count: int) -> None:
        super().__init__(ResidualBlock(width) for _ in range(block_count))

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        for block in self:
            features = block(features, embedding)
        return features


def apply_in_slabs(function: Callable[[slice], Tensor], shape: tuple[int, ...], receptive_radius: int) -> Tensor:
    """Apply `function`, which takes a range of slices, to `shape` (batch, slice, x, y); in slabs if it is large.

    An output depends on inputs up to `receptive_radius` slices away. Slabs overlap by that much, so there is no seam.
    """
    batch_size, slice_count, nx, ny = shape
    slab_size = max(SLAB_PIXELS // (nx * ny), MIN_SLAB_RADII * receptive_radius)
    if batch_size > 1 or slice_count <= slab_size:
        return function(slice(None))
    stride = slab_size - 2 * receptive_radius
    outputs = []
    for start in range(0, slice_count, stride):
        margin = min(start, receptive_radius)
        output = function(slice(start - margin, start + stride + receptive_radius))
        outputs.append(output[margin : margin + stride].clone())
        del output  # free the slab before the next one is computed
    return torch.cat(outputs)


def init_zeros(layer: nn.Conv2d | nn.Linear) -> nn.Module:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def space_to_depth(planes: Tensor, multiple: int = 2) -> Tensor:
    """Pad `planes` (slice, channel, x, y) in-plane to a `multiple`, then move each 2 x 2 block into channels."""
    nx, ny = planes.shape[-2:]
    if nx % multiple or ny % multiple:
        planes = functional.pad(planes, (0, -ny % multiple, 0, -nx % multiple), mode="replicate")
    return functional.pixel_unshuffle(planes, 2).contiguous(memory_format=torch.channels_last)


def add_upsampled(features: Tensor, coarse: Tensor) -> Tensor:
    """Return `features + pixel_shuffle(coarse, 2)` in one pass, channels-last. Inference reuses `features`."""
    plane_count, width, nx, ny = features.shape
    blocks = features.permute(0, 2, 3, 1).reshape(plane_count, nx // 2, 2, ny // 2, 2, width)
    upsampled = coarse.unflatten(1, (width, 2, 2)).permute(0, 4, 2, 5, 3, 1)
    total = blocks + upsampled if torch.is_grad_enabled() else blocks.add_(upsampled)
    return total.reshape(plane_count, nx, ny, width).permute(0, 3, 1, 2)


def depth_to_space(features: Tensor, size: tuple[int, ...]) -> Tensor:
    """Invert `space_to_depth`, cropping to the in-plane `size`. The result is float32."""
    return functional.pixel_shuffle(features, 2)[..., : size[0], : size[1]].float()
