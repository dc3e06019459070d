"""The chips that we build for: one TOML file each."""

import tomllib
from pathlib import Path

from pydantic import ValidationError

from schemas.problems import describe_error
from schemas.targets import Target


def load_targets(folder: Path | None = None) -> dict[str, Target]:
    """The built-in targets and those in an operator's folder, each named after its file."""
    targets: dict[str, Target] = {}
    for place in filter(None, (Path(__file__).parent, folder)):
        for path in sorted(place.glob("*.toml")):
            name = path.stem.lower()
            if name in targets:
                raise ValueError(f"{path}: there is already a target called '{name}'")
            try:
                fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
                targets[name] = Target.model_validate(fields | {"name": name})
            except ValidationError as error:
                raise ValueError(
                    f"{path}: {' '.join(map(describe_error, error.errors()))}"
                ) from error
            except ValueError as error:
                raise ValueError(f"{path}: {error}") from error
    return targets
