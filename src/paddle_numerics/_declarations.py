"""What each function can do. The operators, `check`, the tests and the benchmarks all read this.

It imports nothing of the package, so that the GPU benchmarks can read it without Paddle.
"""

from typing import NamedTuple


class Elementwise(NamedTuple):
    parameters: tuple[str, ...]
    # The largest errors in ULP, in float32 and float64: native, then portable.
    # A function without them is exact, and has no gradient.
    bounds: tuple[float, float] | None = None
    takes_integers: bool = True
    takes_float8: bool = False
    takes_complex: bool = False
    portable_in_graphs: bool = True
    exports_to_onnx: bool = True
    since: str = "0.1.0"
    gradient_bounds: tuple[float, float] = (4, 4)  # as `bounds`
    # The ULP is that of the result, or of this number if that is larger.
    least_size: float = 0
    has_kernel: bool = True  # or else it is made of other operators, in float64

    def bound(self, dtype: str, *, portable: bool) -> float:
        assert self.bounds
        is_computed_wider = "16" in dtype or (dtype == "float32" and not self.has_kernel)
        return HALF_TYPE_BOUND if is_computed_wider else self.bounds[portable]


class OfLogits(NamedTuple):
    parameters: tuple[str, ...]  # the logits
    labels: str | None = None  # the parameter that takes them, if there is one
    reduces: bool = True
    takes_soft_labels: bool = False  # or else any number of labels for each row
    takes_empty_rows: bool = False
    half_gives_float32: bool = False
    kernel: str | None = None  # the function whose kernel it uses, if it has none of its own
    # For split classes: how often the kernels may reduce a row, in float32 and then in float64.
    most_rounds: int = 1 + 1
    since: str = "0.2.0"


def _of_binary_logits(*parameters: str) -> Elementwise:
    return Elementwise(parameters, (2, 8), since="0.5.0", gradient_bounds=(4, 16))


ELEMENTWISE = {
    "xlogy": Elementwise(("x", "other"), (0.8, 3), takes_complex=True),
    "xlog1py": Elementwise(("x", "other"), (0.8, 3), takes_complex=True),
    "entr": Elementwise(("x",), (0.8, 3)),
    "rel_entr": Elementwise(("x", "y"), (0.85, 8)),
    "kl_div": Elementwise(("x", "y"), (4, 16)),
    "expm1mx": Elementwise(("x",), (2, 8), since="0.2.0"),
    "softplus": _of_binary_logits("x"),
    "log_sigmoid": _of_binary_logits("x"),
    "log1mexp": _of_binary_logits("x"),
    "binary_cross_entropy_from_logits": _of_binary_logits("x", "target"),
    "log_beta": Elementwise(
        ("a", "b"),
        (64, 64),
        since="0.5.0",
        gradient_bounds=(64, 64),
        least_size=1,
        has_kernel=False,
    ),
    "signbit": Elementwise(("x",), takes_float8=True),
    "nextafter": Elementwise(
        ("x", "y"), takes_integers=False, takes_float8=True, exports_to_onnx=False
    ),
    "spacing": Elementwise(("x",), takes_integers=False, exports_to_onnx=False),
    "ulp_distance": Elementwise(
        ("x", "y"), takes_integers=False, portable_in_graphs=False, exports_to_onnx=False
    ),
}
# These are private, and compute in float64. log_beta and pn.distribution are made of them.
LOG_DENSITIES = {
    name: Elementwise(("value", parameter), (64, 64), since="0.5.0", least_size=1)
    for name, parameter in (("poisson_log_density", "rate"), ("gamma_log_density", "concentration"))
}
# In the order of PN_ROW_OPERATORS in csrc/pn_kernels.h, as saved models hold their places.
OF_LOGITS = {
    "log_softmax": OfLogits(("x",), reduces=False, takes_empty_rows=True),
    "entropy_from_logits": OfLogits(("x",)),
    "kl_from_logits": OfLogits(("p", "q"), most_rounds=1 + 3),
    "js_from_logits": OfLogits(("p", "q"), most_rounds=3 + 3),
    "log_prob_from_logits": OfLogits(
        ("x",), labels="label", half_gives_float32=True, since="0.3.0"
    ),
    "logsumexp": OfLogits(("x",), takes_empty_rows=True, since="0.4.0"),
    "cross_entropy_from_logits": OfLogits(
        ("x",), labels="target", takes_soft_labels=True, half_gives_float32=True, since="0.4.0"
    ),
}
ALL_OF_LOGITS = OF_LOGITS | {
    "topk_from_logits": OfLogits(
        ("x",), half_gives_float32=True, kernel="log_prob_from_logits", since="0.5.0"
    )
}
FUNCTIONS: dict[str, Elementwise | OfLogits] = {**ELEMENTWISE, **OF_LOGITS}
OPERAND_COUNTS = {name: len(each.parameters) for name, each in (FUNCTIONS | LOG_DENSITIES).items()}
EXACT = tuple(name for name, each in ELEMENTWISE.items() if not each.bounds)

# In ULP, for every elementwise function that has bounds.
HALF_TYPE_BOUND, SECOND_DERIVATIVE_BOUND = 0.51, 8
# Relative errors of the functions of logits. A gradient may have ten times as much.
RELATIVE_BOUNDS = {
    ("native", "float32"): 1e-5,
    ("native", "float64"): 1e-13,
    ("portable", "float32"): 1e-4,
    ("portable", "float64"): 1e-12,
}
# Of a distribution's log_prob and of log_beta: in ULP of the larger of the result and 1.
DENSITY_BOUNDS = {"float32": 8, "float64": 64}
# Relative to the larger of the gradient and 1 / parameter.
DENSITY_GRADIENT_BOUNDS = {"float32": 1e-5, "float64": 1e-11}
