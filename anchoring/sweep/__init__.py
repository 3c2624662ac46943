"""From overrides to a grid of jobs, run here or on SLURM."""
