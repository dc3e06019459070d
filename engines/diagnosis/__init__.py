"""Why a model falls back, why it is slow, and why it is wrong."""
