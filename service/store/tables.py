"""The database's tables. A change here needs a file in migrations/versions."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

metadata = MetaData()

tokens = Table(
    "tokens",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("revoked", Boolean, nullable=False),
)

# A row is a client's right to read a blob. The file goes with its last row.
blob_claims = Table(
    "blob_claims",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("digest", Text, primary_key=True, index=True),
    Column("size", BigInteger, nullable=False),
    Column("touched_at", Double, nullable=False),
)

models = Table(
    "models",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", JSON, nullable=False),
    Column("target", Text, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("blobs", JSON, nullable=False),
    Column("summary", LargeBinary, nullable=False),
    Column("program", LargeBinary, nullable=False),
)

# A row is a client's right to use a model. The model goes with its last row.
model_claims = Table(
    "model_claims",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("model_id", Text, primary_key=True, index=True),
    Column("created_at", Double, nullable=False),
    Column("used_at", Double, nullable=False),
    Column("build_id", Text),
    Column("spec", Text),
)

# The blobs that a claim on a model keeps alive: its weights, and what it was compiled from.
model_blobs = Table(
    "model_blobs",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("model_id", Text, primary_key=True),
    Column("digest", Text, primary_key=True, index=True),
)

builds = Table(
    "builds",
    metadata,
    Column("id", Text, primary_key=True),
    Column("key", Text, nullable=False, index=True),
    Column("model_id", Text, nullable=False),
    Column("resolved", JSON, nullable=False),
    Column("needs", JSON, nullable=False),
    Column("report", LargeBinary, nullable=False),
    Column("gear_rows", LargeBinary),
)

# A job is `queued` here until it ends: that it is running is not worth a flush.
jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner", Text, nullable=False, index=True),
    Column("state", Text, nullable=False, index=True),
    Column("spec", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("created_at", Double, nullable=False, index=True),
    Column("finished_at", Double),
    Column("queued_s", Double),
    Column("stages_s", JSON),
    Column("build_id", Text),
    Column("model_id", Text),
    Column("cached", Boolean),
    Column("error", JSON),
)

devices = Table(
    "devices",
    metadata,
    Column("id", Text, primary_key=True),
    Column("drained", Boolean, nullable=False),
)

# A plug-in file with its siblings, or one graph op. Workers read a copy that is a blob.
op_packages = Table(
    "op_packages",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

op_versions = Table(
    "op_versions",
    metadata,
    Column("version", Text, primary_key=True),
    Column("name", Text, nullable=False, index=True),
    Column("package", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("in_service", Boolean, nullable=False),
)

# It has one row.
op_catalog = Table(
    "op_catalog",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("generation", Integer, nullable=False),
    Column("holds", JSON, nullable=False),
)
