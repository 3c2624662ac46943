"""`tables/*.tex`: the main results as LaTeX tables, ready for `\\input`."""
