"""Writing a plug-in, in this process: starting it, testing it and installing it."""

from pathlib import Path

from engines.catalog.folder import Plugin, PluginFinder, is_plugin_file
from engines.catalog.isolation import Death, Isolation
from engines.catalog.offers import death_error
from engines.catalog.store import InvalidOp
from engines.inspection.sketches import sketch_model, sketch_msopgen
from engines.inspection.starters import write_starter
from engines.inspection.trials import Trial
from npuforge import sources
from npuforge.local import LocalCompiler, refusing_as_a_service_would, source_of
from npuforge.model import write_file
from schemas.documents import parse_json


@refusing_as_a_service_would()
def try_plugin(file: Path, time_limit_s: float) -> list[Trial]:
    plugin = _read(file)
    isolation = Isolation(time_limit_s, "fork")
    (result,) = isolation.map("engines.inspection.trials:try_plugins", [plugin])
    if isinstance(result, Death):
        return [Trial(file.name, "loading and running", death_error(plugin, result).message)]
    return list(result)


@refusing_as_a_service_would()
def install_plugin(file: Path, folder: Path) -> str:
    """Copy a plug-in with the siblings that it imports, unless that would change another's."""
    if not is_plugin_file(file.name):
        message = f"{file.name} would not be loaded. A plug-in's name starts with no _ or dot."
        raise InvalidOp.of("invalid_name", message)
    paths = [path for path, _ in _read(file).sources]
    contents = {folder / path: (file.parent / path).read_bytes() for path in paths}
    others = [
        p for p in PluginFinder(folder, installed=False).find().plugins if p.file != file.name
    ]
    for other in others:
        for path in {path for path, _ in other.sources}.intersection(paths) - {file.name}:
            if (folder / path).read_bytes() != contents[folder / path]:
                message = f"{other.file} uses another {path}. Rename yours, or copy it by hand."
                raise InvalidOp.of("shared_module", message)
    for copy in sorted(contents, key=lambda copy: copy == folder / file.name):
        copy.parent.mkdir(parents=True, exist_ok=True)
        write_file(copy, [contents[copy]])
    return file.name


@refusing_as_a_service_would()
def starting_file(source: Path, only: str | None) -> str:
    if source.suffix.lower() == ".json":
        document = parse_json(source.read_bytes())
        if not (isinstance(document, dict) and "nodes" in document):
            return write_starter(sketch_msopgen(document), only)
    local = LocalCompiler()

    @refusing_as_a_service_would()
    def sketch(request: dict[str, object]) -> str:
        return write_starter(sketch_model(source_of(request), local.blobs, local.toolchain), only)

    return sources.with_request(source, {}, local.store, sketch)


def _read(file: Path) -> Plugin:
    found = PluginFinder(file.parent, installed=False).find(only=file.name)
    if found.errors:
        raise InvalidOp.of("plugin_failed", found.errors[0].message)
    return found.plugins[0]
