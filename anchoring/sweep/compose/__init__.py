"""From overrides and YAML presets to validated grid points."""
