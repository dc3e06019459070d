"""What names resolve to at present, against which cached builds are checked."""

from collections.abc import Mapping

from engines.targets import load_targets
from service.errors import CannotStart
from service.settings import Settings
from service.spec import CatalogManifest
from service.version import compiler_version
from service.work.workshop import Environment


class Catalog:
    def __init__(self, settings: Settings) -> None:
        self.manifest = CatalogManifest()
        """The custom ops in service. It is replaced whole, and never changed."""
        try:
            self.targets = load_targets(settings.targets)
        except ValueError as error:
            raise CannotStart(f"A target cannot be read: {error}") from None
        self.compiler = compiler_version()
        self._limits = settings.limits
        self._fixed = {f"target:{name}": target.digest for name, target in self.targets.items()}
        self._fixed["compiler"] = self.compiler

    def environment(self, manifest: CatalogManifest | None = None) -> Environment:
        return Environment(self._limits, self.targets, manifest or self.manifest)

    def is_current(self, manifest: CatalogManifest, resolved: Mapping[str, str]) -> bool:
        """Whether all that a build resolved would resolve the same under `manifest`."""
        return all(
            version == (self._fixed.get(name) or manifest.versions.get(name, ""))
            for name, version in resolved.items()
        )
