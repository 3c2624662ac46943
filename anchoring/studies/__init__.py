"""The experiments, one to a file, and the stages they share."""
