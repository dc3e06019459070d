"""The little that the service must know of a JSON body before a worker compiles it."""

import gc
import json
import marshal
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from blake3 import blake3

from service.work.child import limit_memory

_DIGEST = re.compile(r"[0-9a-f]{64}")
_BY_VALUE = 2
"""The last version of marshal whose bytes do not depend on which objects are shared."""


@dataclass(frozen=True, slots=True)
class Outline:
    key: str
    """A digest of the document that leaves out its spacing and `use_cache`."""
    use_cache: bool
    blobs: frozenset[str]
    """Those that its tensors name."""
    names_a_file: bool
    """It is a StoredRequest, and no graph."""


def outline(text: bytes) -> Outline:
    """A document that does not parse is left for the compiler, which says best what is wrong."""
    blobs: set[str] = set()

    # Pairs keep a repeated key, so such a document never passes for a clean one.
    def note_blobs(pairs: list[tuple[str, Any]]) -> tuple[tuple[str, Any], ...]:
        for name, value in pairs:
            if name == "blob" and isinstance(value, str) and _DIGEST.fullmatch(value):
                blobs.add(value)
        return tuple(pairs)

    try:
        # Floats stay as their digits: converting them would take most of the time.
        document = json.loads(text, object_pairs_hook=note_blobs, parse_float=str.encode)
        members = list(document) if isinstance(document, tuple) else [("", document)]
        use_cache = _take_out_use_cache(members)
        key = blake3(marshal.dumps(members, _BY_VALUE)).hexdigest()
    except (ValueError, RecursionError):
        return Outline(blake3(text).hexdigest(), True, frozenset(), False)
    names = {name for name, _ in members}
    names_a_file = "nodes" not in names and bool(names & {"onnx", "graph"})
    return Outline(key, use_cache, frozenset(blobs), names_a_file)


def outline_files(files: Iterable[tuple[Path, int]]) -> Iterator[Outline | None]:
    """For a process of its own. Each file comes with the memory that it may take, or give None."""
    gc.disable()
    for path, memory in files:
        limit_memory(memory)
        try:
            yield outline(path.read_bytes())
        except MemoryError:
            yield None


def _take_out_use_cache(members: list[tuple[str, Any]]) -> bool:
    for index, (name, options) in enumerate(members):
        if name == "options" and isinstance(options, tuple):
            flags = [pair for pair in options if pair[0] == "use_cache"]
            rest = tuple(pair for pair in options if pair[0] != "use_cache")
            if flags and (len(flags) > 1 or not isinstance(flags[0][1], bool)):
                return False
            members[index : index + 1] = [(name, rest)] if rest else []
            return not flags or bool(flags[0][1])
    return True
