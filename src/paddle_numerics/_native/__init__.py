"""The registered operators: building, loading and calling them."""
