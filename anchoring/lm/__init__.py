"""Loading a model, prompting it, and running it with attention edges edited."""
