"""Folds and linear probes: tensors in, tensors out."""
