"""The one cost model, for the planners and the simulator alike."""
