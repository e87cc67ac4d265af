"""The measurements behind nbs/guides/benchmarks.ipynb. Run them with `make bench`, on a quiet machine."""
