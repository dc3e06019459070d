"""Compiles a model with 3 GB of external data, and shows what memory the service's processes held.

python -m benchmarks.large_model [--gigabytes 3]
"""

import argparse
import math
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from benchmarks.harness import peak_memory, seconds, warm_service

WIDTH = 4096


def write_model(folder: Path, layers: int) -> Path:
    """Dense layers whose weights are stored transposed, so that each one needs a recipe."""
    rng, nodes, weights = np.random.default_rng(0), [], []
    with (folder / "weights.bin").open("wb") as file:
        for layer in range(layers):
            tensor = onnx.TensorProto(name=f"w{layer}", data_type=1, dims=[WIDTH, WIDTH])
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="weights.bin")
            tensor.external_data.add(key="offset", value=str(file.tell()))
            file.write((rng.random((WIDTH, WIDTH), np.float32) - 0.5).data)
            weights.append(tensor)
            nodes += [
                helper.make_node("Transpose", [f"w{layer}"], [f"t{layer}"]),
                helper.make_node("MatMul", [f"x{layer}", f"t{layer}"], [f"h{layer}"]),
                helper.make_node("Tanh", [f"h{layer}"], [f"x{layer + 1}"]),
            ]
    x, y = (helper.make_tensor_value_info(f"x{n}", 1, [1, WIDTH]) for n in (0, layers))
    model = helper.make_model(helper.make_graph(nodes, "large", [x], [y], weights))
    (path := folder / "model.onnx").write_bytes(model.SerializeToString())
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=3)
    layers = math.ceil(parser.parse_args().gigabytes * 1e9 / (4 * WIDTH**2))
    with (
        tempfile.TemporaryDirectory() as folder,
        warm_service() as service,
        service.client() as client,
    ):
        path = write_model(Path(folder), layers)
        with peak_memory(service.process.pid) as peaks:
            taken = seconds(lambda: client.compile(path))
        weights = client.compile(path).summary["weight_bytes"]
    print(f"{weights / 1e9:.2f} GB of weights were uploaded and compiled in {taken:.1f} s.")
    print(
        f"The largest of {len(peaks)} processes held {max(peaks.values()) / 1e6:.0f} MB of its own."
    )


if __name__ == "__main__":
    main()
