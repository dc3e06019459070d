"""Named rewrites of the IR."""
