"""What a function is given when it runs in a compile worker or on a device."""

import json
import pickle
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from schemas.library import Blob
from schemas.limits import Limits
from schemas.targets import Target
from service.lru import Lru
from service.settings import MachineSettings
from service.spec import CatalogManifest
from service.store.files import BlobFiles, unknown_blob

if TYPE_CHECKING:
    from engines.catalog.packages import Packages, Watch
    from engines.catalog.snapshot import Catalog
    from engines.compiler import Toolchain
    from engines.model.program import Program
    from engines.simulator.loaded import LoadedModel

_TRUSTED_S = 600
_MOST_MODELS = 256
"""However small its tensors, a loaded model holds its program, and a descriptor for each blob."""


@dataclass(frozen=True)
class Environment:
    """The API server's view of the compiler. It travels with every order."""

    limits: Limits
    targets: Mapping[str, Target]
    catalog: CatalogManifest

    @cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps((self.limits, self.targets, self.catalog))

    def __reduce__(self) -> tuple[Any, ...]:
        """It is most of a small order, and seldom changes, so each side converts it once."""
        return _environment, (self._pickled,)


@lru_cache(4)
def _environment(pickled: bytes) -> Environment:
    return Environment(*pickle.loads(pickled))


@dataclass(frozen=True, slots=True)
class ModelParcel:
    """A stored model on its way to a process."""

    id: str
    program: bytes | None
    """None where the device is known to hold the model loaded."""
    blobs: list[str]


@dataclass(frozen=True, slots=True)
class Order:
    """`work(workshop)`, to be called in another process."""

    work: Callable[["Workshop"], Any]
    blobs: frozenset[str]
    """All that the work may read."""
    environment: Environment


@dataclass(slots=True)
class Reply:
    value: Any = None
    error: Exception | None = None
    stages_s: dict[str, float] = field(default_factory=dict)
    loaded: list[str] = field(default_factory=list)
    """The models that the process now holds."""


class NotLoaded(Exception):
    """The order left the program out, and the device needs it after all."""


@cache
def builtin_toolchain() -> "Toolchain":
    from engines.compiler import Toolchain

    return Toolchain.builtin()


class _Resident(NamedTuple):
    model: "LoadedModel"
    stamps: dict[str, str | None]
    """Those of its blobs, when it was loaded."""


class Residence:
    """What a process keeps from one order to the next."""

    def __init__(self, settings: MachineSettings, watch: "Watch") -> None:
        self._watch = watch
        self.files = BlobFiles(settings)
        self.models: Lru[str, _Resident] = Lru(settings.device_cache)
        self._least_cost = settings.device_cache // _MOST_MODELS
        self.hashed: Lru[str, tuple[str | None, float]] = Lru(10_000)
        """The stamps of the blobs that this process has hashed itself, and when it did."""
        self._catalogs: Lru[str | None, Catalog] = Lru(4)

    def find(self, model_id: str) -> "LoadedModel | None":
        resident = self.models.get(model_id)
        return resident.model if resident and self._is_intact(resident) else None

    def drop_stale_models(self) -> None:
        """A deleted blob takes its room on disk for as long as it is mapped."""
        for model_id, resident in self.models.items():
            if not self._is_intact(resident):
                self.models.discard(model_id)

    def admit(self, parcel: ModelParcel, model: "LoadedModel") -> None:
        stamps = {digest: self.files.stamp(digest) for digest in parcel.blobs}
        self.models.put(parcel.id, _Resident(model, stamps), max(model.nbytes, self._least_cost))

    def _is_intact(self, resident: _Resident) -> bool:
        return all(self.files.stamp(digest) == was for digest, was in resident.stamps.items())

    def catalog(self, index: str | None) -> "Catalog":
        def read_index() -> dict[str, str]:
            return dict(json.loads(bytes(self.files.map(index)))) if index else {}

        catalog = self._catalogs.get(index)
        if catalog is None:
            catalog = builtin_toolchain().catalog.with_custom(read_index, self._packages)
            self._catalogs.put(index, catalog, 1)
        return catalog

    @cached_property
    def _packages(self) -> "Packages":
        from engines.importers.graph_ops import open_packages

        return open_packages(self.files.map, self._watch)


class Workshop:
    def __init__(self, residence: Residence, order: Order, tell: Callable[[str], None]) -> None:
        self.residence = residence
        self.environment = order.environment
        self._readable = order.blobs
        self._tell = tell
        self._stages: list[tuple[str, float]] = []

    @cached_property
    def toolchain(self) -> "Toolchain":
        environment = self.environment
        return replace(
            builtin_toolchain(),
            catalog=self.residence.catalog(environment.catalog.index),
            limits=environment.limits,
            targets=environment.targets,
        )

    def blobs(self, digest: str) -> memoryview:
        """Map a blob that the client may read. One that has lain on disk may have rotted there."""
        return self._map(digest, trusted_s=_TRUSTED_S)

    def weights(self, digest: str) -> memoryview:
        """As `blobs`, for work that reads all the bytes anyway and so can afford to hash them."""
        return self._map(digest, trusted_s=0)

    def _map(self, digest: str, trusted_s: float) -> memoryview:
        """Hash it, unless it was written within `trusted_s` or this process did so lately."""
        if digest not in self._readable:
            raise unknown_blob(digest)
        files, hashed, now = self.residence.files, self.residence.hashed, time.time()
        is_new = now - files.fetch(digest).stat().st_mtime < trusted_s
        stamp, hashed_at = hashed.get(digest) or (None, 0)
        if is_new or (stamp == files.stamp(digest) and now - hashed_at < _TRUSTED_S):
            return files.map(digest)
        content = files.map(digest, rehash=True)
        hashed.put(digest, (files.stamp(digest), now), 1)
        return content

    def save(self, chunks: Iterable[bytes | memoryview]) -> Blob:
        """Store a result that is too large to return."""
        return self.residence.files.save(chunks)

    def stage(self, name: str) -> None:
        """Tell whoever watches that a stage begins."""
        self._stages.append((name, time.perf_counter()))
        self._tell(name)

    def stages_s(self) -> dict[str, float]:
        seconds: dict[str, float] = {}
        ends = [start for _, start in self._stages[1:]] + [time.perf_counter()]
        for (name, start), end in zip(self._stages, ends, strict=False):
            seconds[name] = seconds.get(name, 0) + end - start
        return seconds

    def program(self, model: ModelParcel) -> "Program":
        from engines.model.program import decode_program

        if model.program is None:
            raise NotLoaded
        return decode_program(model.program)

    def load(self, model: ModelParcel) -> "LoadedModel":
        """The model, ready to run. It stays loaded while there is room and its files are intact."""
        from engines.simulator.loaded import LoadedModel

        if (loaded := self.residence.find(model.id)) is None:
            self.residence.drop_stale_models()
            program = self.program(model)
            weights = {digest: self.weights(digest) for digest in model.blobs}
            loaded = LoadedModel(program, weights.__getitem__, self.toolchain.catalog)
            self.residence.admit(model, loaded)
        return loaded
