"""Immutable snapshots of the ops and engines that a compile may use."""
