"""What both families stand on: the choice of path, operands, exact steps and gradients."""
