"""What a client may know before it has a token."""

from schemas.base import Schema


class Access(Schema):
    needs_token: bool
