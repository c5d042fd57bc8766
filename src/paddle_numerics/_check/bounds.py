"""The functions, with their operand counts and documented bounds."""

# In ULP, for float32 and float64: native, then portable.
ELEMENTWISE = {
    "xlogy": (2, 0.8, 3),
    "xlog1py": (2, 0.8, 3),
    "entr": (1, 0.8, 3),
    "rel_entr": (2, 0.85, 8),
    "kl_div": (2, 4, 16),
    "expm1mx": (1, 2, 8),
}
EXACT = {"signbit": 1, "nextafter": 2, "spacing": 1, "ulp_distance": 2}
OF_LOGITS = {
    "log_softmax": 1,
    "entropy_from_logits": 1,
    "kl_from_logits": 2,
    "js_from_logits": 2,
    "log_prob_from_logits": 1,
}
RELATIVE = {"float32": (1e-5, 1e-4), "float64": (1e-13, 1e-12)}
FUNCTIONS = (*ELEMENTWISE, *EXACT, *OF_LOGITS)
OF_STREAMS = ("a second stream", "a CUDA graph")


def functions_of(backend: str, device: str) -> tuple[str, ...]:
    """What is checked of a path."""
    on_our_kernels = backend == "native" and device != "cpu"
    return (*FUNCTIONS, *OF_STREAMS) if on_our_kernels else FUNCTIONS
