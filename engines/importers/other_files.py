"""Names the files that people send by mistake. It is asked only about one that was refused."""

_EXPORT = "Export it with torch.onnx.export"
_BY_START = {
    b"version https://git-lfs": "a Git LFS pointer. Fetch the file itself with `git lfs pull`",
    b"PK\x03\x04": f"a zip archive, such as a PyTorch checkpoint. {_EXPORT}",
    b"\x80": f"a pickle, such as an old PyTorch checkpoint. {_EXPORT}",
    b"\x89HDF": "an HDF5 file, such as a Keras model. Convert it to ONNX first",
    b"GGUF": "a GGUF file. Export the original model to ONNX",
    b"\x93NUMPY": "a numpy array, and no model",
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
    b"<": "a web page or other markup, perhaps from a failed download",
}


def other_file(data: memoryview) -> str | None:
    """What follows "The file is", with the way out."""
    head = bytes(data[:32])
    if not head:
        return "empty"
    if head[5:10] == b'\0\0\0{"':
        return "a safetensors file, which holds weights or a built model, and no graph"
    if head[4:8] == b"TFL3":
        return "a TensorFlow Lite model. Convert it to ONNX first"
    return next((name for magic, name in _BY_START.items() if head.startswith(magic)), None)


def starts_like_onnx(data: memoryview) -> bool:
    """Its first field is the IR version."""
    return bytes(data[:1]) == b"\x08"


def starts_like_json(data: memoryview) -> bool:
    return bytes(data[:32]).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{")
