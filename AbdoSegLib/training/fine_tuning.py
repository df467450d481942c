"""Starting from a trained model without losing what it knows."""

import hashlib
from dataclasses import replace

import torch

from AbdoSegLib.anatomy import MAX_LABEL, StructureTable
from AbdoSegLib.errors import InputError
from AbdoSegLib.networks.densevnet import DenseVNet
from AbdoSegLib.networks.model import TrainedModel
from AbdoSegLib.training.presets import Preset

# The full rate would undo much of what the model knows.
LEARNING_RATE_FACTOR = 0.5
# The axis along which these tensors have an entry for each class.
CLASS_AXES = {"head.classify.weight": 0, "head.classify.bias": 0, "prior": 1}
# A new class starts as background with this much less logit, so no label changes at step 0.
NEW_CLASS_LOGIT_OFFSET = -5.0


def adapt_preset(preset: Preset, parent: TrainedModel) -> Preset:
    """Take the parent's network and input, and add its structures that `preset` lacks."""
    if (parent.preprocessing.shape is None) != (preset.preprocessing.shape is None):
        raise InputError(
            f"The model {parent.name} has another kind of input than the preset {preset.name}; "
            "use --preset paper with models of that preset, and only with those."
        )
    structures = list(preset.structures)
    for structure in parent.structures:
        if all(structure.name != other.name for other in structures):
            used_ids = {other.id for other in structures}
            candidates = (structure.id, *range(MAX_LABEL - 1, 0, -1))
            free_id = next(value for value in candidates if value not in used_ids)
            structures.append(replace(structure, id=free_id))
    return replace(
        preset,
        architecture=parent.network.architecture,
        preprocessing=parent.preprocessing,
        structures=tuple(structures),
        learning_rate=LEARNING_RATE_FACTOR * preset.learning_rate,
    )


def load_pretrained_weights(
    network: DenseVNet, structures: StructureTable, parent: TrainedModel
) -> None:
    """Copy the parent's weights, matching classes by structure name."""
    parent_classes = {structure.name: index for index, structure in enumerate(parent.structures, 1)}
    sources = torch.tensor([0, *(parent_classes.get(item.name, 0) for item in structures)])
    state = parent.network.state_dict()
    for key in state.keys() & CLASS_AXES:
        state[key] = state[key].index_select(CLASS_AXES[key], sources)
    state["head.classify.bias"][1:] += NEW_CLASS_LOGIT_OFFSET * (sources[1:] == 0)
    network.load_state_dict(state)


def compute_weights_hash(model: TrainedModel) -> str:
    """Return a SHA-256 digest that does not depend on the model file's format."""
    digest = hashlib.sha256()
    for parameter in model.network.parameters():
        digest.update(parameter.detach().cpu().numpy().tobytes())
    return digest.hexdigest()
