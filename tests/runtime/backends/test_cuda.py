import onnx
import pytest

from runtime.backends.onnx_runtime import ort, session_options
from runtime.bundle import Bundle
from runtime.manifest import graph_file
from train.models import DESIGNS

ON_THE_HOST = {"Shape", "Size", "Range", "NonZero", "If", "Loop"}
READ_BY_THE_HOST = {"TopK", "Reshape", "Expand", "Slice", "Tile", "Mod"}  # their inputs after the first


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_with_fixed_shapes_nothing_is_left_for_the_host_to_do_in_a_capture(
    bundle_of, design, precision, tmp_path
):
    bundle = Bundle.open(bundle_of(design))
    for graph in bundle.graphs:
        options = session_options(batch=4, beam=3)
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath, options.intra_op_num_threads = str(tmp_path / "folded.onnx"), 1
        ort.InferenceSession(bundle.read(graph_file(precision, graph)), options, ["CPUExecutionProvider"])
        folded = onnx.load(tmp_path / "folded.onnx").graph
        read = {name for node in folded.node if node.op_type in READ_BY_THE_HOST for name in node.input[1:]}
        assert not ON_THE_HOST & {node.op_type for node in folded.node}
        constants = {tensor.name: tensor.dims for tensor in folded.initializer}
        assert read <= constants.keys()
        assert not constants.keys() & {output.name for output in folded.output}
        # A product with a vector is run row by row.
        factors = {node.input[1] for node in folded.node if node.op_type == "MatMul"}
        assert all(len(constants[name]) > 1 for name in factors & constants.keys())
