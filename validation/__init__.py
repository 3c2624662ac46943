"""Checks of the statistics: `make validate`. docs/statistics.md has the method and the results."""
