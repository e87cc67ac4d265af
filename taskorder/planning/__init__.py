"""Choosing an order, and searching for the best model."""
