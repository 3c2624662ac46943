"""Marking an answered question: its exact spans and its grade, by rule or with a second model's help."""
