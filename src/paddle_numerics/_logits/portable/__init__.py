"""The functions of logits, composed of Paddle's own operators."""
