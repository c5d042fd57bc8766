"""Both families in autograd, on several ranks, in graphs and in saved models."""
