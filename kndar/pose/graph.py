"""Pruning of TFLite graphs to the outputs that kndar reads."""

import flatbuffers
from ai_edge_litert import schema_py_generated as schema

# Each network lists coordinates and scores first. The body's mask, heat map and world points follow.
USED_OUTPUT_COUNT = 2
INITIAL_BUFFER_BYTES = 8 * 1024 * 1024


def load_pruned_model(weights: bytes) -> schema.ModelT:
    """Parse the TFLite file `weights`, and remove the operators that the used outputs do not depend on."""
    model = schema.ModelT.InitFromPackedBuf(weights, 0)
    graph = model.subgraphs[0]
    graph.outputs = graph.outputs[:USED_OUTPUT_COUNT]
    required_tensors = set(graph.outputs)
    required_operators = []
    for operator in reversed(graph.operators):
        if required_tensors.intersection(operator.outputs):
            required_operators.append(operator)
            required_tensors.update(operator.inputs)
    graph.operators = list(reversed(required_operators))
    model.signatureDefs = None
    return model


def serialize_model(model: schema.ModelT) -> bytes:
    """Return `model` as the content of a TFLite file."""
    builder = flatbuffers.Builder(INITIAL_BUFFER_BYTES)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
