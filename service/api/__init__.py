"""The HTTP routes. They decide nothing."""
