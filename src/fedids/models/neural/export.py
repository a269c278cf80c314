"""A PyTorch network as an ONNX graph.

The built-in layers are written node by node, which takes a millisecond where importing PyTorch's exporter takes a
second. A user's own network is traced.
"""

import io
import warnings

import onnx
import torch
from torch import nn

from fedids.errors import FedidsError
from fedids.models.graph import OPSET, Graph
from fedids.models.neural import networks

# PyTorch stacks an LSTM's gates as input, forget, cell, output, and a GRU's as reset, update, new.
ONNX_GATE_ORDER = {"LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2]}


def write_graph(network: networks.Network, width: int, classes: int) -> onnx.ModelProto:
    """Write down a built-in network that is on the CPU."""
    graph = _LayerGraph()
    graph.add_layer(network.requires_grad_(False))
    return graph.model(width, classes)


def trace_graph(network: nn.Module, width: int) -> onnx.ModelProto:
    """Trace any network that is on the CPU. Fails where it uses an operation that ONNX lacks."""
    file = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):
            # The newer exporter needs another package, and records source paths in the graph.
            torch.onnx.export(
                network,
                (torch.zeros(2, width),),
                file,  # type: ignore[arg-type]
                input_names=["features"],
                output_names=["logits"],
                dynamic_axes={"features": {0: "rows"}, "logits": {0: "rows"}},
                opset_version=OPSET,
                dynamo=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error).partition("\n")[0]
        raise FedidsError(f"The network cannot be saved as ONNX; replace the layer at fault. {reason}") from error
    return onnx.load_from_string(file.getvalue())


class _LayerGraph(Graph):
    def add_layer(self, layer: nn.Module) -> None:
        match layer:
            case networks.Network() | nn.Sequential():
                for child in layer.children():
                    self.add_layer(child)
            case networks.StridedConvolution():
                if layer.padding:
                    self.add("Pad", [0, 0, 0, layer.padding])
                self.add("Reshape", [-1, layer.in_features])
                self.add("Gemm", layer.weight, layer.bias, transB=1)
                self.add("Relu")
                self.add("Reshape", [-1, layer.positions * layer.out_features])
            case networks.ConvolutionBlock():
                self._add_block(layer)
            case networks.Recurrent():
                self._add_recurrent(layer)
            case networks.SigmoidOutput():
                self.add("Gemm", layer.weight, layer.bias, transB=1)
                self.add("Pad", [0, 1, 0, 0])
            case nn.Linear():
                self.add("Gemm", layer.weight, layer.bias, transB=1)
            case nn.Unflatten():
                self.add("Unsqueeze", [2])
            case nn.Dropout():
                pass
            case _:
                self.add({"ReLU": "Relu", "Tanh": "Tanh", "Flatten": "Flatten"}[type(layer).__name__])

    def _add_block(self, block: networks.ConvolutionBlock) -> None:
        convolution, norm = block.convolution, block.norm
        self.add("Transpose", perm=[0, 2, 1])
        self.add("Conv", convolution.weight.squeeze(2), convolution.bias, pads=[networks.KERNEL // 2] * 2)
        self.add("Relu")
        self.add("BatchNormalization", norm.weight, norm.bias, norm.running_mean, norm.running_var, epsilon=norm.eps)
        self.add("MaxPool", kernel_shape=[2], strides=[2], pads=[0, 1])
        self.add("Transpose", perm=[0, 2, 1])

    def _add_recurrent(self, stack: networks.Recurrent) -> None:
        self.add("Transpose", perm=[1, 0, 2])
        for layer in stack.layers:
            operator = type(layer).__name__
            order = ONNX_GATE_ORDER[operator]
            entry, loop, *biases = (
                torch.cat([tensor.chunk(len(order))[gate] for gate in order])[None] for tensor in layer.parameters()
            )
            options = {"linear_before_reset": 1} if operator == "GRU" else {}
            self.add(operator, entry, loop, torch.cat(biases, dim=1), hidden_size=loop.shape[2], **options)
            self.add("Squeeze", [1])
        self.add("Gather", -1, axis=0)
