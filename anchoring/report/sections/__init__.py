"""A module for each built-in study, named after it. Its `SECTION` is the study's part of the report."""
