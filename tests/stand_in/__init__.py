"""What stands in for a GPU: `adapter.py` for Paddle's C++, and `machine.py` for its Python."""
