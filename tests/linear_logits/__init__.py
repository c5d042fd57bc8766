"""LinearLogits: the functions of logits, straight from hidden states."""
