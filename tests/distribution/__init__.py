"""The tests of pn.distribution, and of the gradients of log_beta."""
