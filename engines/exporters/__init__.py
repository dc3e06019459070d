"""Built models as standard ONNX, and source graphs from one format to the other."""
