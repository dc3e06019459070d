"""Loads a built model, and executes its tasks on its planned arena."""
