"""What names resolve to at present, against which cached builds are checked."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from engines.catalog.store import Snapshot
from engines.targets import load_targets
from service.errors import CannotStart
from service.lru import Lru
from service.settings import Settings
from service.spec import CatalogManifest
from service.version import compiler_version
from service.work.workshop import Environment

_SNAPSHOTS_KEPT = 64


class Catalog:
    def __init__(self, settings: Settings) -> None:
        self.manifest = CatalogManifest()
        """The custom ops in service. It is replaced whole, and never changed."""
        self.snapshot = Snapshot()
        self._recent: Lru[str | None, Snapshot] = Lru(_SNAPSHOTS_KEPT)
        try:
            self.targets = load_targets(settings.targets)
        except ValueError as error:
            raise CannotStart(f"A target cannot be read: {error}") from None
        self.compiler = compiler_version()
        self._environment = Environment(settings.limits, self.targets, self.manifest)
        self.fixed = {f"target:{name}": target.digest for name, target in self.targets.items()}
        self.fixed["compiler"] = self.compiler

    def environment(self, manifest: CatalogManifest | None = None) -> Environment:
        if self._environment.catalog is not (manifest := manifest or self.manifest):
            self._environment = replace(self._environment, catalog=manifest)
        return self._environment

    def publish(self, snapshot: Snapshot, index: str | None) -> None:
        self._recent.put(index, snapshot, 1)
        self.snapshot = snapshot
        self.manifest = CatalogManifest(generation=snapshot.generation, index=index)

    def currency(self, manifest: CatalogManifest) -> Callable[[Mapping[str, str]], bool]:
        """Tests whether all that a build resolved would resolve the same under `manifest`."""
        snapshot = self._recent.get(manifest.index)
        if snapshot is None:
            return lambda resolved: False

        def version(name: str) -> str:
            if name == "engines":
                return snapshot.engines_version
            entry = snapshot.entries.get(name.removeprefix("op:"))
            return self.fixed.get(name) or (entry.version if entry else "")

        return lambda resolved: all(version(name) == was for name, was in resolved.items())
