"""Jobs, and the processes that do the work."""
