"""Small quantised models made from seeds, for the tutorial and the tests. Their weights are random."""
