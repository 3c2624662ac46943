"""A reader for each form of file. Each gives a `Table`."""
