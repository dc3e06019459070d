"""What the plug-ins define at present. Only those that have changed are imported, in a child."""

import re
from dataclasses import dataclass, field

from engines.catalog.definitions import Entry, Package
from engines.catalog.folder import Plugin, PluginFinder, is_installed, module_of
from engines.catalog.isolation import Death, Isolation
from schemas.ops import PluginError

_FRAME = re.compile(r'File "<plug-in>/(.+)", line (\d+)')


@dataclass
class Offers:
    by_name: dict[str, list[Entry]] = field(default_factory=dict)
    errors: list[PluginError] = field(default_factory=list)
    folder_is_unreadable: bool = False

    def has_failed(self, file: str) -> bool:
        in_lost_folder = self.folder_is_unreadable and not is_installed(file)
        return in_lost_folder or any(error.file == file for error in self.errors)


def error_at(plugin: Plugin, frames: list[tuple[str, int]], cause: str) -> PluginError:
    """`frames` are the places in the plug-in's code, outermost first."""
    own = [line for path, line in frames if module_of(path) == plugin.module]
    place = f"{frames[-1][0]}, line {frames[-1][1]}" if frames else plugin.file
    message = f"{place}: {cause.rstrip('.')}."
    return PluginError(file=plugin.file, line=own[-1] if own else None, message=message)


def death_error(plugin: Plugin, death: Death) -> PluginError:
    frames = [(path, int(line)) for path, line in _FRAME.findall(death.stack)]
    return error_at(plugin, frames[::-1], death.cause)


class Prober:
    def __init__(self, finder: PluginFinder, isolation: Isolation) -> None:
        self._finder = finder
        self._isolation = isolation
        self._known: dict[Plugin, dict[str, Entry] | PluginError] = {}
        """An error that is kept is a hang: the file is not waited for again until it is written."""

    def offers(self) -> Offers:
        found = self._finder.find()
        outcomes = {p: self._known[p] for p in found.plugins if p in self._known}
        self._known = dict(outcomes)
        fresh = [plugin for plugin in found.plugins if plugin not in outcomes]
        results = self._isolation.map("engines.inspection.plugins:describe", fresh)
        for plugin, result in zip(fresh, results, strict=True):
            if isinstance(result, Package):
                outcomes[plugin] = self._known[plugin] = result.entries()
            elif isinstance(result, Death):
                outcomes[plugin] = death_error(plugin, result)
                if result.hung:
                    self._known[plugin] = outcomes[plugin]
            else:
                outcomes[plugin] = result
        offers = Offers({}, found.errors, found.folder_is_unreadable)
        for plugin in found.plugins:
            outcome = outcomes[plugin]
            if isinstance(outcome, PluginError):
                offers.errors.append(outcome)
            else:
                for name, entry in outcome.items():
                    offers.by_name.setdefault(name, []).append(entry)
        return offers
