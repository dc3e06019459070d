"""What the service keeps for a client: blobs and models."""

from datetime import datetime

from schemas.base import Digest, Schema
from schemas.report import ModelSummary


class Blob(Schema):
    digest: Digest
    size: int


class BlobList(Schema):
    blobs: list[Blob]


class ModelEntry(Schema):
    model_id: Digest
    name: str
    target: str
    owner: str
    created_at: datetime


class ModelList(Schema):
    models: list[ModelEntry]
    """Newest first."""


class ModelRecord(Schema):
    model_id: Digest
    model: ModelSummary
