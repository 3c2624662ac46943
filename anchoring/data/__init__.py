"""Question sources, and the rules for grading and exact spans."""
