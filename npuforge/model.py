"""A built model, wherever it lives."""

import os
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from npuforge.diagnosis import Answer, Diagnosable
from npuforge.errors import Refused

if TYPE_CHECKING:
    from npuforge.connection import Connection
    from npuforge.tensors import Arrays


@dataclass(frozen=True)
class Run:
    outputs: "Arrays"
    devices: list[str]
    simulated_latency_us: float


def write_file(path: str | os.PathLike[str], chunks: Iterable[bytes | memoryview]) -> None:
    """A file that was there stays as it was until the new one is whole."""
    target = Path(os.path.realpath(path))
    is_special = target.exists() and not target.is_file()
    draft = target if is_special else target.with_name(f".{target.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            file.writelines(chunks)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if not is_special:
            draft.unlink(missing_ok=True)


def write_onnx_files(
    path: str | os.PathLike[str],
    chunks: Callable[[str | None, bool], Iterable[bytes | memoryview]],
    external_data: bool,
) -> list[Path]:
    """`chunks(data_file, data)` gives the model, or with `data` the weights that it leaves out."""
    model, data = Path(path), Path(f"{os.fspath(path)}.data")
    if not external_data:
        try:
            write_file(model, chunks(None, False))
            return [model]
        except Refused as refusal:
            if "needs_data_file" not in refusal.codes:
                raise
    outline = list(chunks(data.name, False))
    write_file(data, chunks(data.name, True))
    write_file(model, outline)
    return [model, data]


class BuiltModel(Diagnosable):
    def __init__(self, report: dict[str, Any]) -> None:
        self.report = report
        """The answer to the compile. For a model that was looked up, only its id and summary."""
        self.id: str = report["model_id"]
        self.summary: dict[str, Any] = report["model"]

    def __repr__(self) -> str:
        return f"<Model {self.summary['name']!r} {self.id[:12]}>"

    @property
    def cached(self) -> bool:
        return bool(self.report.get("cached"))

    def run(self, inputs: Mapping[str, Any]) -> "Arrays":
        """Run on the simulator. Inputs and outputs are numpy arrays, by name."""
        return self.simulate(inputs).outputs

    def simulate(self, inputs: Mapping[str, Any]) -> Run:
        """As `run`, and tell also the devices and the simulated latency."""
        from npuforge.tensors import as_arrays

        return self._simulate(as_arrays(inputs, self.summary["inputs"]))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one self-contained file."""
        write_file(path, self._file())

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        gear: int | None = None,
        opset: int | None = None,
        rounding: str = "kernel",
        external_data: bool = False,
    ) -> list[Path]:
        """Write the build as standard ONNX, and list the files. Over 2 GB there is a PATH.data."""
        options = {"gear": gear, "opset": opset, "rounding": rounding}
        return write_onnx_files(path, partial(self._onnx, options), external_data)

    def save_trace(self, path: str | os.PathLike[str], gear: int | None = None) -> None:
        """Write the profile's timeline as a file that Perfetto opens."""
        write_file(path, [self._trace(gear)])

    @abstractmethod
    def profile(self, gear: int | None = None) -> Answer:
        """Each kernel's estimated time, what bounds it, and its nodes."""

    @abstractmethod
    def _onnx(
        self, options: dict[str, Any], data_file: str | None, data: bool
    ) -> Iterator[bytes | memoryview]: ...

    @abstractmethod
    def _trace(self, gear: int | None) -> bytes: ...

    @abstractmethod
    def kernels(self, gear: int | None = None) -> str:
        """The kernel graph as text."""

    @abstractmethod
    def _simulate(self, inputs: "Arrays") -> Run: ...

    @abstractmethod
    def _file(self) -> Iterator[bytes | memoryview]: ...


class Model(BuiltModel):
    """A model on a service."""

    def __init__(self, connection: "Connection", report: dict[str, Any]) -> None:
        super().__init__(report)
        self.connection = connection
        self.path = f"/models/{self.id}"

    @property
    def assignments(self) -> list[dict[str, Any]]:
        """What became of each node."""
        if "assignments" not in self.report:
            self.report = self.connection.json("GET", f"{self.path}/report")
        return list(self.report["assignments"])

    def gear_report(self, gear: int) -> Answer:
        """As `report`, which describes the largest gear, with another's assignments and figures."""
        return dict(self.connection.json("GET", f"{self.path}/report", params={"gear": gear}))

    def plan(self, gear: int | None = None) -> Any:
        """The buffers and tasks that the simulator executes."""
        return self.connection.json("GET", f"{self.path}/plan", params={"gear": gear})

    def kernels(self, gear: int | None = None) -> str:
        return self.connection.request("GET", f"{self.path}/kernels", params={"gear": gear}).text

    def profile(self, gear: int | None = None) -> Answer:
        return dict(self.connection.json("GET", f"{self.path}/profile", params={"gear": gear}))

    def _trace(self, gear: int | None) -> bytes:
        return self.connection.request("GET", f"{self.path}/trace", params={"gear": gear}).content

    def delete(self) -> None:
        self.connection.request("DELETE", self.path, repeatable=False)

    def _diagnose(self, route: str, query: dict[str, Any], body: Answer | None = None) -> Answer:
        method = "GET" if body is None else "POST"
        return dict(self.connection.json(method, f"{self.path}/{route}", body, params=query))

    def _simulate(self, inputs: "Arrays") -> Run:
        from npuforge import tensors

        path, ports = f"{self.path}/run", self.summary["outputs"]
        types = [(name, array.dtype.name) for name, array in inputs.items()]
        types += [(port["name"], port["dtype"]) for port in ports]
        if all(tensors.fits_safetensors(name, dtype) for name, dtype in types):
            headers = {"Content-Type": "application/octet-stream"}
            content, body = tensors.to_safetensors(inputs), bytearray()
            response = self.connection.request(
                "POST", path, content=content, headers=headers, into=body
            )
            return Run(
                tensors.from_safetensors(body, ports),
                response.headers["Npuforge-Devices"].split(","),
                float(response.headers["Npuforge-Latency-Us"]),
            )
        encoded = {name: tensors.to_json_tensor(array) for name, array in inputs.items()}
        answer = self.connection.json("POST", path, {"inputs": encoded})
        outputs = {name: tensors.from_json_tensor(t) for name, t in answer["outputs"].items()}
        return Run(outputs, answer["devices"], answer["simulated_latency_us"])

    def _file(self) -> Iterator[bytes]:
        with self.connection.stream("GET", f"{self.path}/file") as response:
            yield from response.iter_bytes()

    def _onnx(self, options: dict[str, Any], data_file: str | None, data: bool) -> Iterator[bytes]:
        path, params = f"{self.path}/onnx{'/data' * data}", options | {"data_file": data_file}
        with self.connection.stream("GET", path, params=params) as response:
            yield from response.iter_bytes()
