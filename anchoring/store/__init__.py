"""The cache and the saved format."""
