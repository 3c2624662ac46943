# Needs dataset.id.
name: hub
