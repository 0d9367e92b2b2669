"""Loading and saving model directories: model.json, and one safetensors file for each ensemble member."""

import copy
import hashlib
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ksurf.core.errors import KsurfError, prefix_errors, wrap_parser_errors
from ksurf.core.serialization import check_version, to_json
from ksurf.methods.manifest import (
    FORMAT_VERSION,
    MANIFEST_NAME,
    InferenceConfig,
    Manifest,
    migrate_manifest,
    read_manifest,
)
from ksurf.methods.registry import DEFAULT_METHOD, METHOD_SPECS, parse_method_name
from ksurf.outputs.atomic import atomic_output

SHIPPED_MODELS_DIRECTORY = Path(__file__).parent.parent / "models"
INITIALIZER_NAMES = frozenset(
    {"constant_", "copy_", "fill_", "kaiming_uniform_", "mul_", "normal_", "uniform_", "zero_"}
)
REMEDY = "Copy the whole model directory again, or leave out `model` to use the shipped one."


@dataclass(frozen=True, eq=False)
class Model:
    """A trained model, as `load_model` returns it.

    Attributes
    ----------
    manifest : Manifest
        The content of model.json: method, network configuration, inference settings, training ranges and calibration.
    members : list of torch.nn.Module
        The ensemble's networks, on the CPU and in evaluation mode. Empty for a method without a network.
    sha256 : str
        SHA-256 of model.json, which holds the hashes of the weights. Empty if the model was not loaded from disk.
    """

    manifest: Manifest[Any]
    members: list[Any]
    sha256: str = ""

    def __repr__(self) -> str:
        return f"<Model {self.manifest.method}, members: {len(self.members)}, sha256: {self.sha256[:12] or 'none'}>"

    def get_members(self, device: torch.device) -> list[Any]:
        """Return the ensemble's networks on a device.

        Parameters
        ----------
        device : torch.device
            Where the networks are to run.

        Returns
        -------
        list of torch.nn.Module
            `members` itself for the CPU, and copies for any other device.
        """
        if device.type == "cpu":
            return self.members
        return [copy.deepcopy(member).to(device) for member in self.members]


class _SkipInitialization(TorchFunctionMode):
    """Skips the initializers of meta tensors, which have no values. Some of their kernels import SymPy."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        target = args[0] if args else kwargs.get("tensor")
        if isinstance(target, Tensor) and target.is_meta and function.__name__ in INITIALIZER_NAMES:
            return target
        return function(*args, **kwargs)


def load_model(folder: str | Path | None = None, method: str | None = None) -> Model:
    """Load a model, and verify the checksums of its weights.

    Parameters
    ----------
    folder : str or Path, optional
        A model directory, or the directory of a training run. By default, the model that ships for `method`.
    method : str, optional
        The name of a method, such as "cascade" (the default), "ksurf" or "zero-filled". With `folder`, the model
        must be for this method.

    Returns
    -------
    Model
        The model, on the CPU.

    Raises
    ------
    KsurfError
        If the method is unknown or has no shipped model, or if the model is missing, damaged, for another method,
        or in a newer format version.
    """
    method = parse_method_name(method) if method else None
    directory = _find_shipped_directory(method or DEFAULT_METHOD) if folder is None else Path(folder)
    if (directory / "model" / MANIFEST_NAME).is_file():
        directory = directory / "model"
    manifest_path = directory / MANIFEST_NAME
    if not manifest_path.is_file():
        raise KsurfError(f"{directory} is not a model directory: {MANIFEST_NAME} is missing. {REMEDY}")
    with prefix_errors(manifest_path):
        with wrap_parser_errors("a model manifest", REMEDY):
            content = manifest_path.read_bytes()
        manifest = _parse_manifest(content)
        check_method(manifest, method)
    members = []
    for index, sha256 in enumerate(manifest.weights_sha256):
        weights_path = directory / get_weights_name(index)
        with prefix_errors(weights_path):
            members.append(_load_member(weights_path, sha256, manifest))
    return Model(manifest, members, hashlib.sha256(content).hexdigest())


def resolve_model(model: Model | str | Path | None, method: str | None) -> Model:
    """Return `model`, loaded if necessary, which must be for `method` if that is given."""
    if not isinstance(model, Model):
        return load_model(model, method)
    check_method(model.manifest, method)
    return model


def save_model(model: Model, directory: Path) -> None:
    """Write the model with float16 weights, replacing every file of an earlier model in `directory`."""

    def find_surplus_weights(staging_directory: Path) -> list[Path]:
        weights_paths = [path for path in directory.iterdir() if re.fullmatch(r"weights-\d+\.safetensors", path.name)]
        paths = [*directory.glob(MANIFEST_NAME), *weights_paths]
        if paths and not read_manifest(directory / MANIFEST_NAME):
            raise KsurfError(f"{paths[0]} is not part of a ksurf model. Move it, or choose another output directory.")
        return [path for path in weights_paths if not (staging_directory / path.name).exists()]

    reject_shipped_directory(directory)
    hashes = []
    with atomic_output(directory, find_surplus_weights) as staging_directory:
        for index, member in enumerate(model.members):
            weights = {name: _convert_for_storage(tensor) for name, tensor in member.state_dict().items()}
            content = safetensors.torch.save(weights)
            (staging_directory / get_weights_name(index)).write_bytes(content)
            hashes.append(hashlib.sha256(content).hexdigest())
        manifest = msgspec.structs.replace(model.manifest, weights_sha256=hashes)
        (staging_directory / MANIFEST_NAME).write_bytes(to_json(manifest))


def get_weights_name(index: int) -> str:
    return f"weights-{index}.safetensors"


def is_shipped_model(model: Model) -> bool:
    manifest_path = SHIPPED_MODELS_DIRECTORY / model.manifest.method / MANIFEST_NAME
    return manifest_path.is_file() and hashlib.sha256(manifest_path.read_bytes()).hexdigest() == model.sha256


def reject_shipped_directory(directory: Path) -> None:
    if directory.resolve().is_relative_to(SHIPPED_MODELS_DIRECTORY.resolve()):
        raise KsurfError(f"{directory} belongs to the models that ship with ksurf. Choose another output directory.")


def check_method(manifest: Manifest[Any], method: str | None) -> None:
    if method and parse_method_name(method) != manifest.method:
        raise KsurfError(f"the model is for the method {manifest.method}, not {method}. Leave out `method`.")


def _find_shipped_directory(method: str) -> Path:
    directory = SHIPPED_MODELS_DIRECTORY / method
    if not directory.is_dir():
        raise KsurfError(
            f'no weights ship for {method}. Train a model with `method="{method}"` and `recipe="laptop"`, '
            "then pass the run's directory as `model`."
        )
    return directory


def _parse_manifest(content: bytes) -> Manifest[Any]:
    """Decode, migrate and validate model.json. The result's `network` has the method's config type."""
    with wrap_parser_errors("a model manifest", REMEDY):
        table = msgspec.json.decode(content.decode("utf-8-sig"), type=dict)
    check_version(table.get("format_version"), FORMAT_VERSION)
    with wrap_parser_errors("a model manifest", REMEDY):
        manifest: Manifest[Any] = msgspec.convert(table, Manifest[dict[str, Any]])
    spec = METHOD_SPECS[parse_method_name(manifest.method)]
    config_type = spec.config_type
    with wrap_parser_errors("a model manifest", REMEDY):
        config = msgspec.convert(manifest.network, config_type)
    if spec.has_network != bool(manifest.weights_sha256):
        raise KsurfError(
            f"weights_sha256 lists {len(manifest.weights_sha256)} files, which does not suit the method {spec.name}. "
            f"{REMEDY}"
        )
    if spec.name != "cascade" and manifest.inference != InferenceConfig():
        raise KsurfError(f"the method {spec.name} has no inference settings. Remove the `inference` table.")
    return migrate_manifest(msgspec.structs.replace(manifest, method=spec.name, network=config))


def _load_member(path: Path, sha256: str, manifest: Manifest[Any]) -> nn.Module:
    with wrap_parser_errors("model weights", REMEDY):
        content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != sha256:
        raise KsurfError(f"the weights are damaged: their checksum differs from the one in {MANIFEST_NAME}. {REMEDY}")
    with wrap_parser_errors("model weights", REMEDY):
        raw_weights = safetensors.torch.load(content)
    weights = {name: _convert_for_inference(tensor) for name, tensor in raw_weights.items()}
    if not all(math.isfinite(tensor.sum()) for tensor in weights.values()):
        raise KsurfError("some weights are not finite. Train the model again, at a lower learning rate.")
    with torch.device("meta"), _SkipInitialization():  # allocates nothing, whatever size the manifest specifies
        network = METHOD_SPECS[manifest.method].build_network(manifest.network)
    with wrap_parser_errors("model weights", REMEDY):
        network.load_state_dict(weights, assign=True)
    return network.eval().requires_grad_(requires_grad=False)


def _convert_for_storage(tensor: Tensor) -> Tensor:
    return (tensor.half() if tensor.is_floating_point() else tensor).contiguous()


def _convert_for_inference(tensor: Tensor) -> Tensor:
    if not tensor.is_floating_point():
        return tensor
    memory_format = torch.channels_last_3d if tensor.ndim == 5 else torch.contiguous_format
    return tensor.to(torch.float32, memory_format=memory_format)
