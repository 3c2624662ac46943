"""From questions to tokens, and from generated tokens back to text."""
