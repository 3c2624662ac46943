"""Folds, linear probes and the detectors built from them: tensors in, tensors out."""
