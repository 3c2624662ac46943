"""Following your own questions through a finished job's probes."""
