"""The built-in studies, one to a file. `anchoring.plugins.builtin` registers them."""
