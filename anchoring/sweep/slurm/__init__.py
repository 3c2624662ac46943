"""A client for SLURM: options, sbatch and squeue. `sweep/submit.py` decides what to queue."""
