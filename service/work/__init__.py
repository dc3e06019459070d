"""What runs inside compile workers, readers and devices.

The API process imports these modules only to name their functions, so each function imports the
graph engine itself. `preload` has paid for those imports before any request arrives.
"""
