"""The functions of rows of logits. csrc/rows/ explains the mathematics, which is the same."""
