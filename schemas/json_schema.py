"""The JSON Schema of graph JSON, with the options and the names of types spelled out."""

from functools import cache
from typing import Any

from pydantic import Field, create_model

from schemas.graph import Graph
from schemas.options import Options
from schemas.tensors import DTYPE_NAMES


@cache
def graph_json_schema() -> dict[str, Any]:
    options = (Options, Field(default_factory=Options))
    whole = create_model("Graph", __base__=Graph, __doc__=Graph.__doc__, options=options)
    schema = whole.model_json_schema()
    for definition in schema["$defs"].values():
        if dtype := definition.get("properties", {}).get("dtype"):
            # Editors offer examples, and an enum would refuse "half" and "seq(float32)".
            dtype["examples"] = sorted(DTYPE_NAMES)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema
