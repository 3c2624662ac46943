"""Question sources and file readers."""
