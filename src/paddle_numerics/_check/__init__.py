"""`python -m paddle_numerics check`: holds every function to its bounds, on this machine."""
