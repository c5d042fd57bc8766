"""Installing, building, the command line and the docs."""
