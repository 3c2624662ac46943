"""Grading and span rules: strings in, verdicts and character offsets out."""
