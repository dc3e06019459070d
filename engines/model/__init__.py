"""The built model: its kernel graph, its stored form and its verifier."""
