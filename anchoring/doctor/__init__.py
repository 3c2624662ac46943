"""`anchoring doctor`: checks that a machine can run a sweep. Start at `command.py`."""
