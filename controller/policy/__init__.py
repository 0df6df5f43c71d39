"""The decision core: pure functions, without I/O or a clock. Start at `decide.py`."""
