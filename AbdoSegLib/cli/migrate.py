"""`abdoseg migrate`."""

from argparse import Namespace

from AbdoSegLib.runtime.requirements import FOR_TRAINING, require_packages
from AbdoSegLib.storage.atomic_write import stage_output_directory


def run(arguments: Namespace) -> None:
    require_packages(*FOR_TRAINING)
    from AbdoSegLib.networks.model import load_model, save_model

    model, path = load_model(arguments.model), arguments.output
    with stage_output_directory(path.parent, [path.name], overwrite=arguments.overwrite) as staging:
        save_model(model, staging / path.name)
    print(f"The model is {path}; it runs without PyTorch.")
