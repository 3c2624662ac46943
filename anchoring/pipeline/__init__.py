"""One job's stages, in order: questions → answers → labels and spans → activations → probes."""
