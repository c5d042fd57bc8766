"""A function of LinearLogits, a tile at a time. docs/design.md has the picture."""
