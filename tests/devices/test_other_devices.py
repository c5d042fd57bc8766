"""XPU, Ascend and their like. A plug-in without kernels plays such a device."""

import pytest

from paddle_numerics._declarations import FUNCTIONS

from ..stand_in.machines import plugin_folder
from ..support.processes import run, run_code

pytestmark = pytest.mark.slow


@pytest.fixture
def plugged():
    """The environment, with the flag that the images for Ascend and MLU set."""
    variables = {"FLAGS_use_stride_kernel": 0, "FLAGS_use_system_allocator": 1}
    return {"CUSTOM_DEVICE_ROOT": plugin_folder(), **variables}


def test_check_runs_on_the_device(plugged):
    output = run("-m", "paddle_numerics", "check", **plugged).stdout
    assert "portable on plugged:0" in output
    assert output.count(" ok ") == 3 * len(FUNCTIONS)


# As Paddle's statistics name them. XPU's list is xpu3_op_list.cc in Paddle, and Ascend's kernels
# are under backends/npu in PaddleCustomDevice.
ON_XPU_AND_ASCEND = """
abs assign assign_out_ bitwise_and bitwise_or cast concat elementwise_add elementwise_div
elementwise_max elementwise_min elementwise_mul elementwise_sub equal exp expand_v2 fill_any_like
fill_constant greater_equal greater_than isfinite_v2 isinf_v2 isnan_v2 less_equal less_than
log gather logical_not not_equal range reduce_any reduce_max reduce_sum reshape scale
set_value_with_tensor slice squeeze2 take_along_axis transpose2 unsqueeze2 where
"""


def test_the_portable_forms_keep_to_operators_that_such_devices_have(plugged):
    code = """
    from paddle_numerics._declarations import FUNCTIONS, OF_LOGITS
    from paddle_numerics._logits.portable import pieces

    pieces.least_size = lambda _: 6
    paddle.set_device("plugged:0")
    label = paddle.zeros([4], "int64")
    for dtype in ("float16", "bfloat16", "float32"):
        for name, each in FUNCTIONS.items():
            if name == "log_beta":  # It computes in float64.
                continue
            paddle.set_flags({"FLAGS_low_precision_op_list": 1})
            operands = [paddle.ones([4, 3]).astype(dtype) for _ in each.parameters]
            for x in operands:
                x.stop_gradient = False
            has_labels = name in OF_LOGITS and OF_LOGITS[name].labels is not None
            axis = {"axis": -1} if name in OF_LOGITS else {}
            result = getattr(pn, name)(*operands, *[label] * has_labels, **axis)
            assert result.place.is_custom_place()
            if not result.stop_gradient:
                result.backward()
    print("operators", *paddle.base.core.get_low_precision_op_list())
    """
    used = set(run_code(code, **plugged).stdout.partition("operators")[2].split())
    assert {"where", "reduce_max"} <= used
    assert used - set(ON_XPU_AND_ASCEND.split()) == set()


def test_the_exact_functions_by_their_bits(plugged):
    code = """
    from tests.support.arrays import FLOATS, special_grid, tensor
    from tests.elementwise.table import TABLE

    paddle.set_device("plugged:0")
    for op in (each for each in TABLE if not each.bounds):
        for dtype in FLOATS:
            for operands in (special_grid(dtype, op.arity), op.hard(dtype, 20)):
                op.check(op(*map(tensor, operands)), operands, "portable")
    """
    run_code(code, **plugged)


def test_the_portable_forms_do_without_float64(plugged):
    code = """
    from tests.elementwise.table import TABLE
    from tests.logits.label_oracle import LOG_SOFTMAX, check_log_probs, incoming_for, some_labels
    from tests.logits.losses import FEW_LOSSES
    from tests.logits.table import LOGIT_TABLE, stacked
    from tests.support.modes import dynamic

    def cast(x, dtype):
        assert dtype != paddle.float64
        return real_cast(x, dtype)

    real_cast, paddle._C_ops.cast = paddle._C_ops.cast, cast
    paddle.set_device("plugged:0")
    for op in (each for each in TABLE if each.bounds and each.has_kernel):
        operands = op.hard("float32", 1000)
        op.check(dynamic(op, operands), operands, "portable")
    for op in (*LOGIT_TABLE, *FEW_LOSSES):
        for classes in 10, 50_257:
            operands = stacked(op, "float32", classes)
            g = op.incoming(operands)
            op.check(dynamic(op, operands, g), operands, g, "portable")

    def with_entropy(x):
        options = {"return_entropy": True, "temperature": 0.7}
        picked, entropy = pn.log_prob_from_logits(x, paddle.to_tensor(labels), **options)
        return paddle.concat([picked, entropy.unsqueeze(-1)], -1)

    (x,) = stacked(LOG_SOFTMAX, "float32", 600)
    labels = some_labels(x, 3)
    g = incoming_for(x, labels, True)
    check_log_probs(dynamic(with_entropy, [x], g), x, labels, g, "portable", 0.7)
    """
    run_code(code, **plugged)
