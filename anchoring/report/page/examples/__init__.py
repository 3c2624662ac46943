"""`examples.html`: a page to search a job's examples, and to see why one of them flipped."""
