"""Every feature through every interface. See `__main__.py`."""
