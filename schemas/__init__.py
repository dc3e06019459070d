"""Everything that crosses a wire."""
