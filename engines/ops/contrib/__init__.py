"""The ops that ONNX Runtime's optimisers and quantisers write into models."""
