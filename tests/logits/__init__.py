"""The functions of logits, and their oracles."""
