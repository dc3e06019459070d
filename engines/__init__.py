"""The graph engine: it knows no HTTP and no SQL."""
