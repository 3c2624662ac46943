"""Tables, figures, the HTML report and W&B: views of the saved files."""
