"""A user's file without its weights, so that they never leave the machine."""

import json
from pathlib import Path
from typing import Any

from engines.importers.stripping import strip_json, strip_onnx
from npuforge.errors import Refused
from npuforge.local import map_file, refusing_as_a_service_would
from npuforge.sources import data_file, is_graph_json, missing_data
from schemas.problems import InvalidGraph


@refusing_as_a_service_would()
def without_weights(path: Path) -> bytes | dict[str, Any]:
    """What `Client.compile` takes, with placeholders where the weights were."""

    def open_data_file(location: str) -> memoryview:
        if (found := data_file(path, location)) is None:
            raise Refused(missing_data(path, [location]))
        return map_file(found)

    try:
        if is_graph_json(path):
            return dict(json.loads(strip_json(path.read_bytes())))
        return strip_onnx(map_file(path), open_data_file)
    except (ValueError, TypeError) as error:
        message = f"The weights of {path.name} cannot be told from the rest: {error}"
        raise InvalidGraph.of("invalid_constant", message) from error
