"""The parts that every figure is built from."""
