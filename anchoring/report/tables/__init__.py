"""From saved results to tables, and the settings that label their rows."""
