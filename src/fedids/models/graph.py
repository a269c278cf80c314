"""An ONNX graph from "features" [rows, width] to "logits" [rows, classes], written node by node."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 17, 8
ML_DOMAIN = "ai.onnx.ml"
_OPSETS = {"": OPSET, ML_DOMAIN: 3}


class Graph:
    """A chain of nodes, each fed by the one before."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def add(self, operator: str, *constants: Any, **attributes: Any) -> None:
        """A string among the `constants` names a value of the graph."""
        inputs = [self._nodes[-1].output[0] if self._nodes else "features"]
        for constant in constants:
            if isinstance(constant, str):
                inputs.append(constant)
                continue
            inputs.append(f"constant_{len(self._constants)}")
            self._constants.append(numpy_helper.from_array(np.asarray(constant), inputs[-1]))
        self._nodes.append(helper.make_node(operator, inputs, [f"value_{len(self._nodes)}"], **attributes))

    def add_chain(self, chain: onnx.ModelProto) -> None:
        """Go on with the nodes of another graph's `model`."""
        constants = {constant.name: numpy_helper.to_array(constant) for constant in chain.graph.initializer}
        for node in chain.graph.node:
            attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
            self.add(node.op_type, *(constants[name] for name in node.input[1:]), **attributes)

    def model(self, width: int, classes: int, name: str = "network") -> onnx.ModelProto:
        self._nodes[-1].output[0] = "logits"
        features = helper.make_tensor_value_info("features", onnx.TensorProto.FLOAT, ["rows", width])
        logits = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["rows", classes])
        domains = sorted({"", *(node.domain for node in self._nodes)})
        return helper.make_model(
            helper.make_graph(self._nodes, name, [features], [logits], self._constants),
            opset_imports=[helper.make_opsetid(domain, _OPSETS[domain]) for domain in domains],
            ir_version=IR_VERSION,
        )
