"""JSON as people save it: with a byte-order mark, or as UTF-16, but never ambiguous."""

import json
import math
import re
from collections import Counter
from typing import Any

from schemas.problems import Unreadable

_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_LARGE_EXPONENT = re.compile(r"[eE]\+?[0-9]{3}")


def parse_json(data: bytes | str) -> Any:
    try:
        text = data if isinstance(data, str) else data.decode(json.detect_encoding(data))
        read_float = _finite if _LARGE_EXPONENT.search(text) else None
        document = json.loads(text, object_pairs_hook=_without_repeats, parse_float=read_float)
        if _SURROGATE_ESCAPE.search(text):
            json.dumps(document, ensure_ascii=False).encode()
        return document
    except UnicodeEncodeError as error:
        message = f"The JSON holds {error.object[error.start]!a}, which is only half a character."
    except json.JSONDecodeError as error:
        before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip(", \t\r\n")
        comma = before.endswith(",") or error.doc[error.pos : error.pos + 1] == ","
        cause = "Remove the trailing comma" if comma and after[:1] in ("]", "}") else error.msg
        if after.startswith(("//", "/*", "#")):
            cause = "Remove the comment, since JSON has none"
        message = f"The JSON is malformed at line {error.lineno}, column {error.colno}. {cause}."
    except UnicodeDecodeError as error:
        message = f"The JSON is not Unicode text, at byte {error.start}. Save it as UTF-8."
    except RecursionError:
        message = "The JSON is nested too deeply."
    except ValueError as error:
        message = f"The JSON is malformed: {error}."
    raise Unreadable.of("invalid_json", message)


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f'the number {text:.60} does not fit any type. For infinity, write "inf"')
    return number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        place = f"the object named {fields['name']!r}" if "name" in fields else "one object"
        raise ValueError(f"the key '{key}' stands twice in {place}")
    return fields
