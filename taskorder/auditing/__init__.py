"""Order against seed."""
