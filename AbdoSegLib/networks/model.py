"""A trained torch network with its metadata, and its conversion to and from the model file."""

import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from AbdoSegLib.anatomy import StructureTable
from AbdoSegLib.networks.densevnet import Architecture, DenseVNet
from AbdoSegLib.networks.layers import DenseStackConfig
from AbdoSegLib.networks.model_file import Preprocessing as Preprocessing
from AbdoSegLib.networks.model_file import StoredModel, read_model, write_model


@dataclass(frozen=True)
class TrainedModel:
    """Class 0 of the network is background, and class n is `structures[n - 1]`.

    `lineage` is JSON that says what the model was trained from.
    """

    name: str
    network: DenseVNet
    preprocessing: Preprocessing
    structures: StructureTable
    lineage: dict[str, Any] = field(default_factory=dict)


def save_model(model: TrainedModel, path: Path) -> None:
    # Imported here, so that inference on a GPU does not need the onnx package.
    from AbdoSegLib.networks.onnx_export import export_graph

    network = copy.deepcopy(model.network).cpu().eval()
    stored = StoredModel(
        Path(path),
        model.name,
        model.preprocessing,
        model.structures,
        _serialize_architecture(network.architecture),
        model.lineage,
        {key: tensor.contiguous().numpy() for key, tensor in network.state_dict().items()},
        export_graph(network),
    )
    write_model(stored)


def load_model(path: Path) -> TrainedModel:
    stored = read_model(path)
    network = build_network(stored)
    return TrainedModel(
        stored.name, network, stored.preprocessing, stored.structures, stored.lineage
    )


def build_network(stored: StoredModel) -> DenseVNet:
    """The torch network of a model file, in evaluation mode."""
    try:
        architecture = _deserialize_architecture(stored.architecture)
        network = DenseVNet(architecture, len(stored.structures) + 1).eval()
        network.load_state_dict({key: torch.tensor(array) for key, array in stored.weights.items()})
    except (KeyError, IndexError, TypeError, ValueError, RuntimeError) as error:
        raise stored.create_damage_error() from error
    return network


def _serialize_architecture(architecture: Architecture) -> dict[str, Any]:
    return {
        "stem_kernel": architecture.stem_kernel,
        "stacks": [
            {
                "input_channels": stack.inputs,
                "growth_rate": stack.growth_rate,
                "dilations": stack.dilations,
                "skip_channels": stack.skip,
                "keep_probability": stack.keep_probability,
                "dense": stack.dense,
            }
            for stack in architecture.stacks
        ],
        "skip_kernel": architecture.skip_kernel,
        "image_branch": architecture.image_branch,
        "prior_size": architecture.prior_size,
        "merge_widths": architecture.merge_widths,
    }


def _deserialize_architecture(stored: dict[str, Any]) -> Architecture:
    stacks = tuple(
        DenseStackConfig(
            stack["input_channels"],
            stack["growth_rate"],
            tuple(stack["dilations"]),
            stack["skip_channels"],
            stack["keep_probability"],
            stack["dense"],
        )
        for stack in stored["stacks"]
    )
    return Architecture(
        stored["stem_kernel"],
        stacks,
        stored["skip_kernel"],
        stored["image_branch"],
        stored["prior_size"],
        tuple(stored["merge_widths"]),
    )
