"""What a LinearLogits takes from its surroundings when it is made, as a product would."""

import paddle
from paddle import Tensor

from .._compat import private, stack
from .._compat.devices import device_of, is_capturing, read
from .._compat.mode import DYNAMIC
from .._compat.shapes import view_of
from .._core import backend
from .._core.joint_gradient import Node
from .._core.own_gradient import unfrozen
from .tiles.kernels import steps_of

CHANGED = (
    "an argument of a LinearLogits has changed since that was made, or has lost its memory. Make "
    "it after any inplace operation on them, such as an optimizer's step or a swap of weights, "
    "and call backward before the next. Or take its .dense() at once"
)
_NO_SECOND_DERIVATIVES = (
    "a LinearLogits has first gradients only. For create_graph, pass its .dense()"
)


class Fingerprint:
    """Tells whether tensors still hold the same numbers.

    An optimizer's step and `set_value` leave no trace in Paddle, so this takes a checksum. A CUDA
    graph's capture cannot read one, and makes do with Paddle's count of inplace operations.
    """

    def __init__(self, tensors: list[Tensor], *, reads_numbers: bool = True) -> None:
        self._tensors = [x.detach() for x in tensors]
        self._versions = self._current_versions()
        self._layouts, self._checksum = self._current_layouts(), None
        if reads_numbers and not is_capturing() and self._own_parts():
            self._steps = steps_of(backend.is_native(DYNAMIC, device_of(self._own_parts()[0])))
            self._checksum = self._current_checksum()

    def _own_parts(self) -> list[Tensor]:
        present = (x for x in self._tensors if private.has_memory(x))
        return [private.local_value(x) if x.is_dist() else x for x in present]

    def _current_versions(self) -> list[int]:
        return [x.inplace_version for x in self._tensors]

    def _current_layouts(self) -> list[object]:
        return [
            (x.shape, x.dtype, device_of(x)) if private.has_memory(x) else x.size == 0
            for x in self._tensors
        ]

    def _current_checksum(self) -> Tensor:
        return paddle.stack([self._steps.checksum(x) for x in self._own_parts()])

    def change(self) -> Tensor | bool:
        """Returns whether there is one: on the device, unless the host knows."""
        if self._current_layouts() != self._layouts:
            return True
        if self._checksum is None or is_capturing():
            return self._current_versions() != self._versions
        return (self._current_checksum() != self._checksum).any()


class Snapshot:
    """Holds the arguments' history and a fingerprint of their numbers, in dynamic mode."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self.wanted = list(map(DYNAMIC.records, tensors))
        # `x[...]` is another object with the same history, which the caller cannot rebind.
        self.tensors = [
            x.detach() if not wanted else x if x.is_dist() else x[...]
            for x, wanted in zip(tensors, self.wanted, strict=True)
        ]
        self.fingerprint = Fingerprint(tensors)
        self._made_without_history = None if paddle.is_grad_enabled() else stack.first_run_mark()
        self._node: Node | None = None
        self._run_of_node: object = None

    def with_first_flags(self) -> list[Tensor]:
        """Returns the tensors. One that has been frozen since still gets its gradient."""
        tensors = list(self.tensors)
        for index, x in enumerate(tensors):
            if self.wanted[index] and x.stop_gradient:
                with unfrozen([x]), paddle.enable_grad():
                    tensors[index] = x.clone() if x.is_dist() else view_of(x)
        return tensors

    def check_numbers(self, function: str) -> None:
        change = self.fingerprint.change()
        if change if isinstance(change, bool) else read(change):
            raise RuntimeError(f"{function}(): {CHANGED}")

    def check_history(self, function: str, owner: object) -> None:
        """A PyLayer such as `recompute` follows only the tensors that it takes and gives."""
        if paddle.is_grad_enabled():
            mark = self._made_without_history
            if mark is not None and not stack.is_inside(mark):
                raise RuntimeError(
                    f"{function}(): this LinearLogits was made inside recompute or another "
                    "PyLayer, and so has no history. Return the hidden states from there, and "
                    "make it outside"
                )
        elif any(self.wanted) and stack.is_argument_of_pylayer(owner):
            raise RuntimeError(
                f"{function}(): recompute or another PyLayer was given a LinearLogits, whose "
                "gradients it would lose. Pass the hidden states, and make it inside"
            )

    def node(self) -> Node | None:
        """Returns the node that this object's calls share, if they record a gradient.

        A backward pass uses a node up. `recompute` runs a pass of its own, so it gets its own.
        """
        if not (any(self.wanted) and paddle.is_grad_enabled()):
            return None
        run = stack.innermost_run()
        if self._node is None or self._node.inbox.is_spent or run != self._run_of_node:
            self._node = Node(self.tensors, self.wanted, _NO_SECOND_DERIVATIVES)
            self._run_of_node = run
        return self._node


def node_of_tensor(x: Tensor) -> Node | None:
    return Node([x], [True], _NO_SECOND_DERIVATIVES) if DYNAMIC.records(x) else None
