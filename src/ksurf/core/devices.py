"""Selection of the PyTorch device, and detection of its bfloat16 support."""

import torch

from ksurf.core.errors import KsurfError


def choose_device(name: str = "auto") -> torch.device:
    """Return the device `name`. "auto" is a CUDA GPU if there is one, else the CPU; MPS must be requested."""
    device_counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    if name.lower() == "auto":
        return torch.device("cuda" if device_counts["cuda"] else "cpu")
    device_type, _, index = name.lower().partition(":")
    if device_type not in device_counts or (index and not index.isdecimal()):
        raise KsurfError(f"the device {name!r} is unknown. Set `device` to auto, cpu, cuda, cuda:N or mps.")
    if int(index or 0) >= device_counts[device_type]:
        raise KsurfError(f'PyTorch finds no device {name!r} here. Use `device="cpu"`, or install its GPU build.')
    return torch.device(name.lower())


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether the hardware supports bfloat16 natively; emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)


def copy_to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Return `tensor` on `device`. A copy from pageable memory would wait for the GPU's queued work."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
