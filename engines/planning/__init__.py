"""Placement, fusion, partitions, streams and memory."""
