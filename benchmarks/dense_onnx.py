"""Exported ResNets and MobileNets in ONNX Runtime, which gets their graph node by node."""

import ast
import json
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import jnd

_WORDS = ("act_type", "layout", "pool_type", "pooling_convention")


def _window(options):
    pads = options.get("pad", (0, 0)) * 2
    return {"kernel_shape": options["kernel"], "strides": options["stride"], "pads": pads}


def _translated(op, options):
    """ONNX's operator, its attributes, and the constants that follow its inputs."""
    match op:
        case "Convolution":
            return "Conv", _window(options) | {"group": options["num_group"]}, ()
        case "BatchNorm":
            return "BatchNormalization", {"epsilon": options["eps"]}, ()
        case "Pooling" if options["global_pool"]:
            return "GlobalAveragePool", {}, ()
        case "Pooling":
            return "MaxPool", _window(options), ()
        case "FullyConnected":
            return "Gemm", {"transB": 1}, ()
        case "clip":
            return "Clip", {}, (options["a_min"], options["a_max"])
    return {"Activation": "Relu", "elemwise_add": "Add", "Flatten": "Flatten"}[op], {}, ()


def inference(prefix, x):
    graph = json.loads(Path(f"{prefix}-symbol.json").read_text())["nodes"]
    arrays = {k[4:]: v.asnumpy() for k, v in jnd.load(f"{prefix}-0000.params").items()}
    nodes = []
    for node in (node for node in graph if node["op"] != "null"):
        texts = node.get("attrs", {}).items()
        options = {k: ast.literal_eval(v) for k, v in texts if k not in _WORDS}
        op, attributes, constants = _translated(node["op"], options)
        own = {f"{node['name']}.{i}": np.array(c, np.float32) for i, c in enumerate(constants)}
        inputs, arrays = [graph[source[0]]["name"] for source in node["inputs"]], arrays | own
        if op == "Gemm":
            nodes.append(helper.make_node("Flatten", inputs[:1], ["rows"]))
            inputs[0] = "rows"
        nodes.append(helper.make_node(op, [*inputs, *own], [node["name"]], **attributes))
    data = helper.make_tensor_value_info("data", TensorProto.FLOAT, x.shape)
    scores = helper.make_tensor_value_info(graph[-1]["name"], TensorProto.FLOAT, None)
    weights = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    model = helper.make_model_gen_version(
        helper.make_graph(nodes, "model", [data], [scores], weights),
        opset_imports=[helper.make_opsetid("", 17)],
    )
    settings = onnxruntime.SessionOptions()
    # Its threads would go on spinning through the next contender's turn.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    return lambda: session.run(None, {"data": x})[0]
