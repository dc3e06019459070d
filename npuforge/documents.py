"""Python's values as JSON."""

import json
from typing import Any


def to_json(document: Any) -> bytes:
    """numpy's numbers and arrays are written as Python's."""

    def as_python(value: Any) -> Any:
        if not hasattr(value, "tolist"):
            raise TypeError(f"{value!r} cannot be sent as JSON")
        return value.tolist()

    return json.dumps(document, default=as_python).encode()
