"""8-bit graphs, for ONNX Runtime on a CPU."""
