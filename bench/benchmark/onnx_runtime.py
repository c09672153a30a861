"""ONNX Runtime as a contender."""

import functools

import numpy as np
import onnxruntime
import torch
from cases import EPSILON, FORWARD, Case
from onnx import NodeProto, TensorProto, helper

from .contest import Contender, LackingError
from .problem import Problem

_OPSET, _IR_VERSION = 23, 11
# OpenMP's threads spin for some milliseconds after their last task.
_PAUSE_SECONDS = 0.02
_FATAL = 4


def _write_nodes(case: Case) -> list[NodeProto]:
    node = functools.partial(helper.make_node, epsilon=EPSILON)
    inputs = ["x", *case.parameters]
    if case.op == "group_norm":
        nodes = [node("GroupNormalization", inputs, ["n"], num_groups=case.groups)]
    elif case.op == "layer_norm":
        nodes = [node("LayerNormalization", inputs, ["n"])]
    elif case.op == "rms_norm":
        nodes = [node("RMSNormalization", inputs, ["n"])]
    else:
        training = case.op != "batch_norm_inference"
        inputs, outputs = [*inputs, "mean", "var"], ["n", *["m", "v"] * training]
        nodes = [
            node("BatchNormalization", inputs, outputs, training_mode=int(training))
        ]

    def append(op: str, *inputs: str) -> str:
        nodes.append(helper.make_node(op, inputs, [op]))
        return op

    value = append("Add", "n", "residual") if case.residual else "n"
    if case.activation == "relu":
        append("Relu", value)
    elif case.activation == "silu":
        append("Mul", value, append("Sigmoid", value))
    nodes[-1].output[0] = "y"
    return nodes


def contend(problem: Problem, direction: str) -> Contender:
    case, tensors = problem.case, problem.tensors
    if direction != FORWARD or case.channels_last or case.element != "f32":
        raise LackingError("only forward, in f32 and channels first")
    if not case.is_classic or case.activation not in (None, "relu", "silu"):
        raise LackingError("the benchmark has no graph for this form")
    nodes = _write_nodes(case)
    used = [name for name in tensors if any(name in node.input for node in nodes)]
    *inputs, output = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, tensors[name].shape)
        for name in [*used, "y"]
    )
    model = helper.make_model(
        helper.make_graph(nodes, "case", inputs, [output]),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = _FATAL
    # It has threads of its own. They may spin during a run, but not after it.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    # Training updates its running statistics where they lie.
    bound = tensors | {name: tensors[name].clone() for name in ("mean", "var")}
    binding = session.io_binding()
    for name in [*used, "y"]:
        bind = binding.bind_output if name == "y" else binding.bind_input
        tensor = bound[name]
        bind(name, "cpu", 0, np.float32, tuple(tensor.shape), tensor.data_ptr())
    call = functools.partial(session.run_with_iobinding, binding)
    # The first run fills its arena.
    call()
    return Contender(call, lambda _: [bound["y"]], _PAUSE_SECONDS)
