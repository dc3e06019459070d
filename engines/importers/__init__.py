"""Graph JSON and ONNX, into the IR."""
