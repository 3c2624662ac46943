"""Finding a model's files, planning its memory, and loading it."""
