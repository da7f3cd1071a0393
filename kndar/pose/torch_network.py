"""A TFLite network as a torch module that takes batches."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from torch import Tensor, nn
from torch.nn import functional

from kndar.pose.graph import load_pruned_model, serialize_model

Operator = schema.BuiltinOperator
ACTIVATIONS: dict[int, Callable[[Tensor], Tensor]] = {
    schema.ActivationFunctionType.NONE: lambda values: values,
    schema.ActivationFunctionType.RELU6: partial(functional.relu6, inplace=True),
}


class _TensorShape(NamedTuple):
    """The shape of an image tensor, in TFLite's axis order."""

    batch: int
    height: int
    width: int
    channels: int


class _Operation(NamedTuple):
    layer: Callable[..., Tensor]
    activation: Callable[[Tensor], Tensor]
    input_indices: list[int]
    output_index: int


class TorchNetwork(nn.Module):
    """The pruned network in the TFLite file `weights`."""

    def __init__(self, weights: bytes) -> None:
        super().__init__()
        model = load_pruned_model(weights)
        graph = model.subgraphs[0]
        # LiteRT unpacks the half-precision and sparse weights.
        interpreter = Interpreter(
            model_content=serialize_model(model),
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
            experimental_preserve_all_tensors=True,
        )
        interpreter.allocate_tensors()
        interpreter.invoke()

        self._input_index = graph.inputs[0]
        self._output_indices = list(graph.outputs)
        self._operations: list[_Operation] = []
        self.layers = nn.ModuleList()
        variable_indices = {self._input_index}  # the tensors that depend on the input
        for operator in graph.operators:
            input_indices = [index for index in operator.inputs if index in variable_indices]
            if not input_indices:
                continue
            output_index = operator.outputs[0]
            code = model.operatorCodes[operator.opcodeIndex]
            options = operator.builtinOptions
            layer = _create_layer(
                max(code.builtinCode, code.deprecatedBuiltinCode),
                options,
                [interpreter.get_tensor(index) for index in operator.inputs if index not in variable_indices],
                graph.tensors[input_indices[0]].shape.tolist(),
                graph.tensors[output_index].shape.tolist(),
            )
            if isinstance(layer, nn.Module):
                self.layers.append(layer)
            activation_code = getattr(options, "fusedActivationFunction", schema.ActivationFunctionType.NONE)
            self._operations.append(
                _Operation(layer, ACTIVATIONS[activation_code], input_indices, output_index)
            )
            variable_indices.add(output_index)
        self._last_use_by_tensor = {
            index: step
            for step, operation in enumerate(self._operations)
            for index in operation.input_indices
        }

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return coordinates and scores, a flat row for each of `images` (batch, channels, height, width)."""
        tensors = {self._input_index: images.contiguous(memory_format=torch.channels_last)}
        for step, (layer, activation, input_indices, output_index) in enumerate(self._operations):
            tensors[output_index] = activation(layer(*(tensors[index] for index in input_indices)))
            for index in input_indices:
                if self._last_use_by_tensor[index] == step:
                    tensors.pop(index, None)
        return [tensors[index].flatten(1) for index in self._output_indices]


class _Convolution(nn.Module):
    """A convolution with TFLite's padding, which puts an odd pixel at the bottom and right."""

    def __init__(
        self, kernel: Tensor, bias: Tensor, stride: int, input_shape: _TensorShape, output_shape: _TensorShape
    ) -> None:
        super().__init__()
        self.register_buffer("kernel", kernel.contiguous(memory_format=torch.channels_last))
        self.register_buffer("bias", bias)
        _, channels_per_group, kernel_height, _ = kernel.shape
        self._stride = stride
        self._groups = input_shape.channels // channels_per_group
        total_padding: int = max((output_shape.height - 1) * stride + kernel_height - input_shape.height, 0)
        self._padding = total_padding // 2
        self._has_odd_padding = total_padding % 2 == 1

    def forward(self, values: Tensor) -> Tensor:
        if self._has_odd_padding:
            values = functional.pad(values, (0, 1, 0, 1))
        return functional.conv2d(
            values, self.kernel, self.bias, self._stride, self._padding, groups=self._groups
        )


def _create_layer(
    code: int, options: Any, constants: list[Any], input_shape: list[int], output_shape: list[int]
) -> Callable[..., Tensor]:
    """Return the torch equivalent of TFLite operator `code`. The shapes are in TFLite's axis order."""
    match code:
        case Operator.CONV_2D | Operator.DEPTHWISE_CONV_2D:
            kernel, bias = map(torch.from_numpy, constants)
            axes = (0, 3, 1, 2) if code == Operator.CONV_2D else (3, 0, 1, 2)
            return _Convolution(
                kernel.permute(axes),
                bias,
                options.strideH,
                _TensorShape(*input_shape),
                _TensorShape(*output_shape),
            )
        case Operator.PRELU:
            prelu = nn.PReLU(_TensorShape(*input_shape).channels).requires_grad_(False)
            prelu.weight.copy_(torch.from_numpy(constants[0].ravel()))
            return prelu
        case Operator.ADD:
            return torch.add
        case Operator.LOGISTIC:
            return torch.sigmoid
        case Operator.PAD:
            _, height_padding, width_padding, channel_padding = constants[0].tolist()
            return partial(functional.pad, pad=[*width_padding, *height_padding, *channel_padding])
        case Operator.MAX_POOL_2D:
            return partial(functional.max_pool2d, kernel_size=options.filterHeight, stride=options.strideH)
        case Operator.RESIZE_BILINEAR:
            shape = _TensorShape(*output_shape)
            return partial(functional.interpolate, size=[shape.height, shape.width], mode="bilinear")
        case Operator.DEPTH_TO_SPACE:
            blocks = (options.blockSize**2, _TensorShape(*output_shape).channels)
            return lambda values: functional.pixel_shuffle(
                values.unflatten(1, blocks).transpose(1, 2).flatten(1, 2), options.blockSize
            )
        case Operator.RESHAPE:
            _, *sample_shape = output_shape
            return lambda values: values.permute(0, 2, 3, 1).reshape(-1, *sample_shape)
        case Operator.CONCATENATION:
            return lambda *parts: torch.cat(parts, dim=options.axis)
    raise NotImplementedError(f"TFLite operator {code} has no torch implementation")
