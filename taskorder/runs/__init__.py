"""Many runs: the tree, workers and the store."""
