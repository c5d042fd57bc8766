"""The elementwise functions, composed of Paddle's own operators."""
