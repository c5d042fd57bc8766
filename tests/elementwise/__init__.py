"""The elementwise functions, and their oracles."""
