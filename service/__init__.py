"""The HTTP service, its farm and its store."""
