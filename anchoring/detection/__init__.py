"""Hallucination detectors: how each is fitted and scored, and the saved `Detector`."""
