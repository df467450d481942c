"""The network's 3D operators, as ONNX expressions on (depth, channels, height, width) features.

ONNX Runtime's 3D convolution is slow and its 2D convolution is near the CPU's peak, so a 3D
convolution is a `Scan` over depth. Only its result is stored whole, as a volume. An operator that
needs just one slice is deferred into the `Scan` that consumes it, and stays in the cache.
"""

from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from AbdoSegLib.imaging.volume import Array
from AbdoSegLib.networks.onnx_graph import Node, Value, apply, create_placeholder, split

IMAGE = Value("image")
OMITTED = Value("")
# Larger blocks save few operations, and amplify rounding errors.
MAX_BLOCK_DEPTH = 4
INTERPOLATION_POINTS = (0, 1, -1, 2, -2)
# With fewer output channels, a 2D convolution cannot fill the CPU's vector pipelines.
MIN_TOOM_COOK_CHANNELS = 16


@dataclass(frozen=True)
class Convolution:
    """A cubic kernel. Each side of the image is `downsampling` times that of the output."""

    kernel: Value
    bias: Value
    output_channels: int
    input_channels: int
    size: int
    stride: int
    padding: int
    dilation: int
    downsampling: int

    @property
    def plane_shape(self) -> Value:
        """The output's height and width."""
        return apply("Div", apply("Shape", IMAGE, start=1), self.downsampling)

    def create_zeros(self, slice_count: int) -> Value:
        shape = apply("Concat", [slice_count, self.output_channels], self.plane_shape, axis=0)
        return apply("ConstantOfShape", shape)

    def convolve_2d(self, features: Value, plane_weights: Array, bias_weights: Array) -> Value:
        """Stack one convolution for each row of `plane_weights`, a mix of kernel planes."""
        planes = apply("Flatten", apply("Transpose", self.kernel, perm=[2, 0, 1, 3, 4]))
        shape = [-1, self.input_channels, self.size, self.size]
        return apply(
            "Conv",
            features,
            apply("Reshape", apply("MatMul", plane_weights, planes), shape),
            apply("Reshape", apply("Mul", bias_weights[:, None], self.bias), [-1]),
            strides=[self.stride] * 2,
            pads=[self.padding] * 4,
            dilations=[self.dilation] * 2,
        )


def mark_as_volume(value: Value) -> Value:
    return replace(value, is_volume=True)


def materialize(features: Value) -> Value:
    (slices,) = _scan(features, 1, {}, [features])
    return apply("Squeeze", slices, [1])


def convolve(features: Value, convolution: Convolution, depth_divisor: int) -> Value:
    """The output's depth is always a multiple of `depth_divisor`."""
    block_depth = min(depth_divisor, MAX_BLOCK_DEPTH)
    if (
        (convolution.size, convolution.stride, convolution.dilation) == (3, 1, 1)
        and convolution.output_channels >= MIN_TOOM_COOK_CHANNELS
        and block_depth > 1
    ):
        return mark_as_volume(_convolve_toom_cook(features, convolution, block_depth))
    return mark_as_volume(_convolve_directly(features, convolution))


def _convolve_directly(features: Value, convolution: Convolution) -> Value:
    """Convolve each slice with all planes of the kernel at once, and sum across slices."""
    stride = convolution.stride
    positions = np.arange(convolution.size) * convolution.dilation - convolution.padding
    # Plane n adds input slice `stride * (j + offsets[n]) + phases[n]` to output slice j.
    offsets, phases = np.divmod(positions, stride)
    delay = int(offsets.max())
    # The scan's state is the partial sums of the next output slices.
    states = [create_placeholder() for _ in range(delay - offsets.min())]
    # A body's output must not be one of its inputs.
    terms = [*([apply("Identity", state)] for state in states), []]
    for phase, input_slice in enumerate(split(features, stride, axis=0)):
        planes = np.flatnonzero(phases == phase)
        products = convolution.convolve_2d(
            input_slice, np.eye(convolution.size)[planes], (positions[planes] == 0).astype(float)
        )
        for plane, product in zip(planes, split(products, len(planes), axis=1), strict=True):
            terms[delay - offsets[plane]].append(product)
    complete, *incomplete = (reduce(partial(apply, "Add"), addends) for addends in terms)
    initial_states = dict.fromkeys(states, convolution.create_zeros(1))
    *final_states, slices = _scan(features, stride, initial_states, [*incomplete, complete])
    output = apply("Squeeze", slices, [1])
    if not delay:
        return output
    output = apply("Concat", output, *final_states[:delay], axis=0)
    return apply("Slice", output, [delay], [np.iinfo(np.int64).max])


def _convolve_toom_cook(features: Value, convolution: Convolution, block_depth: int) -> Value:
    """Convolve n slices with 3 planes by n + 2 two-dimensional convolutions, in place of 3 n.

    Along depth, convolution is a product of polynomials. Both are evaluated at n + 2 points and
    multiplied there, and the product is interpolated. Its last two slices overlap the next block.
    """
    point_count = block_depth + 2

    def create_evaluation_matrix(term_count: int) -> Array:
        finite = np.vander(INTERPOLATION_POINTS[: point_count - 1], term_count, increasing=True)
        return np.vstack([finite, np.eye(term_count)[-1]])

    # torch correlates, so the planes are reversed.
    plane_weights = create_evaluation_matrix(3)[:, ::-1]
    bias_weights = create_evaluation_matrix(point_count)[:, 1:-1].sum(axis=1)
    evaluated = _mix_slices(create_evaluation_matrix(block_depth), features)
    products = [
        convolution.convolve_2d(item, plane_weights[[point]], bias_weights[[point]])
        for point, item in enumerate(split(evaluated, point_count, axis=0))
    ]
    overlap = create_placeholder()
    terms = apply("Concat", *products, overlap, axis=0)
    interpolation = np.linalg.inv(create_evaluation_matrix(point_count))
    matrix = np.hstack([interpolation, np.eye(point_count, 2)])
    final_overlap, blocks = _scan(
        features,
        block_depth,
        {overlap: convolution.create_zeros(2)},
        [_mix_slices(matrix[block_depth:], terms), _mix_slices(matrix[:block_depth], terms)],
    )
    slices = apply("Reshape", blocks, _replace_leading_axes(blocks, 2, [-1]))
    return apply("Slice", apply("Concat", slices, final_overlap, axis=0), [1], [-1])


def upsample(features: Value, factor: float) -> Value:
    """Trilinear upsampling: a matrix product along depth, and then bilinear in each slice."""
    volume = materialize(features)
    depth = apply("Shape", volume, end=1)
    identity = apply("EyeLike", apply("ConstantOfShape", apply("Concat", depth, depth, axis=0)))
    matrix = apply("Resize", identity, OMITTED, [factor, 1.0], mode="linear")
    volume = mark_as_volume(_mix_slices(matrix, volume))
    return apply("Resize", volume, OMITTED, [1.0, 1.0, factor, factor], mode="linear")


def resize_parameter(parameter: Value, downsampling: int) -> Value:
    """Resize a parameter of torch's layout to the image's shape divided by `downsampling`."""
    shape = apply("Div", apply("Shape", IMAGE), downsampling)
    shape = apply("Concat", apply("Shape", parameter, end=2), shape, axis=0)
    resized = apply("Resize", parameter, OMITTED, OMITTED, shape, mode="linear")
    return mark_as_volume(apply("Transpose", apply("Squeeze", resized, [0]), perm=[1, 0, 2, 3]))


def average_pool(volume: Value, size: int, stride: int, padding: int) -> Value:
    batch = apply("Unsqueeze", apply("Transpose", volume, perm=[1, 0, 2, 3]), [0])
    geometry = {"kernel_shape": [size] * 3, "strides": [stride] * 3, "pads": [padding] * 6}
    pooled = apply("Squeeze", apply("AveragePool", batch, **geometry), [0])
    return mark_as_volume(apply("Transpose", pooled, perm=[1, 0, 2, 3]))


def _scan(
    features: Value, block_depth: int, initial_states: dict[Value, Value], outputs: list[Value]
) -> list[Value]:
    """Evaluate `outputs`, new states first, on each block of the volumes under `features`."""
    blocks = {volume: create_placeholder() for volume in _find_volumes(features)}
    scanned = [
        apply("Reshape", volume, _replace_leading_axes(volume, 1, [-1, block_depth]))
        for volume in blocks
    ]
    node = Node(
        "Scan",
        (*initial_states.values(), *scanned),
        {"num_scan_inputs": len(blocks)},
        len(outputs),
        ([*initial_states, *blocks.values()], outputs, blocks),
    )
    return [Value(node, index) for index in range(len(outputs))]


def _find_volumes(value: Value) -> list[Value]:
    if value.is_volume:
        return [value]
    inputs = value.source.inputs if isinstance(value.source, Node) else ()
    return list(dict.fromkeys(volume for item in inputs for volume in _find_volumes(item)))


def _mix_slices(matrix: Array | Value, features: Value) -> Value:
    """Each output slice is the linear combination of slices that a row of `matrix` gives."""
    rows = apply("MatMul", matrix, apply("Flatten", features))
    return apply("Reshape", rows, _replace_leading_axes(features, 1, [-1]))


def _replace_leading_axes(value: Value, axis_count: int, sizes: list[int]) -> Value:
    """The shape of `value`, with `sizes` in place of its first `axis_count` axes."""
    return apply("Concat", sizes, apply("Shape", value, start=axis_count), axis=0)
