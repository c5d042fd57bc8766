"""The operators as compositions of Paddle's own. Their operands are tensors of one dtype."""
