"""Device ids: `cluster:server:device[:numa]`, in comma-separated lists, with `a~b` ranges."""

import re
from itertools import product
from math import prod

from schemas.base import Schema

MAX_FIELD = 32767
MAX_IDS = 65535
_FIELD = re.compile(r"\s*([0-9]{1,9})\s*(?:~\s*([0-9]{1,9})\s*)?")


class DeployInfo(Schema):
    flow_node_name: str
    logic_device_id: str


class BatchDeployInfo(Schema):
    flow_node_list: list[str]
    logic_device_list: str
    redundant_logic_device_list: str | None = None


class Deployment(Schema):
    """The deployment file of Ascend's data-flow tools."""

    dynamic_schedule_enable: bool = False
    """It has no effect: a run always goes to the replica with the shortest queue."""
    deploy_info: list[DeployInfo] = []
    batch_deploy_info: list[BatchDeployInfo] = []


def expand_device_ids(text: str) -> list[str]:
    """Every id that a list names, once each and in order. Raises ValueError with the cause."""
    ids: dict[str, None] = {}
    count = 0
    for entry in text.split(","):
        fields = [_field_range(field, entry) for field in entry.split(":")]
        if len(fields) not in (3, 4):
            raise ValueError(f"'{entry}' is not of the form cluster:server:device[:numa]")
        count += prod(map(len, fields))
        if count > MAX_IDS:
            raise ValueError(f"a list of devices holds at most {MAX_IDS} ids")
        ids.update(dict.fromkeys(":".join(map(str, numbers)) for numbers in product(*fields)))
    return list(ids)


def _field_range(field: str, entry: str) -> range:
    match = _FIELD.fullmatch(field)
    if not match:
        raise ValueError(f"'{field}' in '{entry}' is neither a number nor a range such as 0~3")
    first, last = int(match[1]), int(match[2] or match[1])
    if not first <= last <= MAX_FIELD:
        raise ValueError(f"'{field}' in '{entry}' must rise, and lie in 0..{MAX_FIELD}")
    return range(first, last + 1)
