# Needs dataset.path.
name: file
