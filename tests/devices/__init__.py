"""GPUs and other devices, which stand-ins play."""
