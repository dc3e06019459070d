"""The process engines, which build submodels."""
