"""Translates a network into an ONNX graph, by recording the torch calls of one forward pass."""

from collections.abc import Callable
from typing import Any

import torch
from onnx import StringStringEntryProto, TensorProto, helper
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from AbdoSegLib.networks import onnx_operators as operators
from AbdoSegLib.networks.model_file import SIZE_STEP
from AbdoSegLib.networks.onnx_graph import GraphWriter, Value, apply

# The oldest ONNX Runtime that we support reads both.
OPSET_VERSION = 18
IR_VERSION = 9
ELEMENTWISE_OPERATORS = {"add": "Add", "sub": "Sub", "mul": "Mul", "relu_": "Relu"}


def export_graph(network: nn.Module) -> bytes:
    """Serialize `network`, which is on the CPU and in evaluation mode.

    The graph maps `image` (depth, height, width) to logits (classes, depth, height, width). It
    refers to the entries of the `state_dict` by name, and holds no weights.
    """
    weights = network.state_dict(keep_vars=True)
    # At the smallest size, each feature map's depth divides its depth at every other size.
    images = torch.zeros(1, 1, SIZE_STEP, SIZE_STEP, SIZE_STEP)
    values = {tensor: Value(name) for name, tensor in weights.items()}
    values[images] = operators.mark_as_volume(apply("Unsqueeze", operators.IMAGE, [1]))
    with torch.no_grad(), Tracer(values):
        logits = network(images)
    output = apply("Transpose", operators.materialize(values[logits]), perm=[1, 0, 2, 3])
    graph = GraphWriter().write_graph([operators.IMAGE], [output])
    shape = ["depth", "height", "width"]
    graph.input[0].type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, shape))
    graph.initializer.extend(
        TensorProto(
            name=name,
            data_type=TensorProto.FLOAT,
            dims=tensor.shape,
            data_location=TensorProto.EXTERNAL,
            external_data=[StringStringEntryProto(key="location", value=name)],
        )
        for name, tensor in weights.items()
        if tensor.is_floating_point()
    )
    opsets = [helper.make_opsetid("", OPSET_VERSION)]
    model = helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets)
    return bytes(model.SerializeToString())


class Tracer(TorchFunctionMode):
    """Adds to `values` an ONNX expression for each tensor that a torch call returns."""

    def __init__(self, values: dict[Tensor, Value]) -> None:
        super().__init__()
        self._values = values

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            self._values[result] = self._translate(function.__name__, result, args, kwargs)
        elif function.__name__ == "split":
            start, axis = 0, kwargs["dim"]
            for part in result:
                end = start + part.shape[axis]
                self._values[part] = apply("Slice", self._values[args[0]], [start], [end], [axis])
                start = end
        return result

    def _translate(self, name: str, result: Tensor, args: Any, kwargs: Any) -> Value:
        inputs: list[Any] = [self._values[arg] if isinstance(arg, Tensor) else arg for arg in args]
        first: Value = inputs[0]
        match name:
            case _ if name in ELEMENTWISE_OPERATORS:
                return apply(ELEMENTWISE_OPERATORS[name], *inputs)
            case "contiguous" | "__getitem__" if result.shape == args[0].shape:
                return first
            case "rsqrt":
                return apply("Reciprocal", apply("Sqrt", first))
            case "view":
                return apply("Reshape", first, list(result.shape))
            case "cat":
                return apply("Concat", *(self._values[tensor] for tensor in args[0]), axis=1)
            case "batch_norm":
                scale, shift = (self._values[kwargs[key]] for key in ("weight", "bias"))
                operands = (first, scale, shift, *inputs[1:])
                return apply("BatchNormalization", *operands, epsilon=kwargs["eps"])
            case "avg_pool3d":
                return operators.average_pool(*inputs)
            case "interpolate" if isinstance(args[0], nn.Parameter):
                return operators.resize_parameter(first, SIZE_STEP // result.shape[2])
            case "interpolate":
                return operators.upsample(first, result.shape[2] / args[0].shape[2])
            case "conv3d" if args[1].shape[2] == 1:
                return apply("Conv", first, apply("Squeeze", inputs[1], [2]), *inputs[2:3])
            case "conv3d":
                depth, kernel_shape = result.shape[2], args[1].shape[:3]
                fields: list[Any] = [*inputs[1:3], *kernel_shape, *args[3:], SIZE_STEP // depth]
                return operators.convolve(first, operators.Convolution(*fields), depth)
        raise NotImplementedError(f"The torch function {name} has no ONNX translation.")
