"""The forward pass, its edits, and generation. Start at `decoder.py`."""
