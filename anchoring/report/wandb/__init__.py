"""Logging runs, figures and dashboards to W&B."""
