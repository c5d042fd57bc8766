"""The family of the functions of logits, each of which works on rows of classes."""
