"""The first tables."""

# ruff: noqa: C408

from typing import Any

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    _create("tokens", ["digest"], dict(name=Text, role=Text, created_at=Double, revoked=Boolean))
    _create("blob_claims", ["owner", "digest"], dict(size=BigInteger, touched_at=Double))
    _create(
        "models",
        ["id"],
        dict(name=JSON, target=Text, size=BigInteger, blobs=JSON)
        | dict(summary=LargeBinary, program=LargeBinary),
    )
    _create(
        "model_claims",
        ["owner", "model_id"],
        dict(created_at=Double, used_at=Double),
        build_id=Text,
        spec=Text,
    )
    _create("model_blobs", ["owner", "model_id", "digest"], {})
    _create(
        "builds",
        ["id"],
        dict(key=Text, model_id=Text, resolved=JSON, needs=JSON, report=LargeBinary),
        gear_rows=LargeBinary,
    )
    _create(
        "jobs",
        ["id"],
        dict(owner=Text, state=Text, spec=Text, attempts=Integer, created_at=Double),
        finished_at=Double,
        queued_s=Double,
        stages_s=JSON,
        build_id=Text,
        model_id=Text,
        cached=Boolean,
        error=JSON,
    )
    _create("devices", ["id"], dict(drained=Boolean))
    _create("op_packages", ["digest"], dict(content=LargeBinary))
    _create(
        "op_versions",
        ["version"],
        dict(name=Text, package=Text, created_at=Double, in_service=Boolean),
    )
    op.create_table(
        "op_catalog",
        Column("id", Integer, primary_key=True, autoincrement=False),
        Column("generation", Integer, nullable=False),
        Column("holds", JSON, nullable=False),
    )
    for table, column in [
        ("blob_claims", "digest"),
        ("model_claims", "model_id"),
        ("model_blobs", "digest"),
        ("builds", "key"),
        ("jobs", "owner"),
        ("jobs", "state"),
        ("jobs", "created_at"),
        ("op_versions", "name"),
    ]:
        op.create_index(f"ix_{table}_{column}", table, [column])


def _create(table: str, key: list[str], required: dict[str, Any], **optional: Any) -> None:
    op.create_table(
        table,
        *(Column(name, Text, primary_key=True) for name in key),
        *(Column(name, kind, nullable=False) for name, kind in required.items()),
        *(Column(name, kind) for name, kind in optional.items()),
    )
