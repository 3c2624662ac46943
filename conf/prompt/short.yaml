name: short
