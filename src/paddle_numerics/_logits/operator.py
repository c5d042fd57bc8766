"""An operator on rows of logits, and the route that a call of it takes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from paddle import Tensor

from .._compat.autocast import without_autocast
from .._compat.convert import cast, narrow
from .._compat.dtypes import FLOATS, INTEGERS, dtype_of
from .._compat.missing_gradient import with_zeros_if_none_arrives
from .._compat.mode import DYNAMIC, Mode, current_mode
from .._compat.saving import watch_saves
from .._core import backend, shards
from .._core.operands import checked, is_tensor
from .._declarations import ALL_OF_LOGITS
from . import arguments, chosen_classes, native, short_route, split_by_group, split_by_mesh
from .call import RowCall
from .linear_logits import LinearLogits
from .options import one_axis
from .portable.row_form import of_real_rows
from .ranks import Ranks
from .tiles import route


def _rearranged(mode: Mode, x: Tensor, rearrange: Callable[[Tensor], Tensor]) -> Tensor:
    if mode is not DYNAMIC and dtype_of(x) == "float16":  # which a CPU graph cannot move about
        return narrow(rearrange(x.astype("float32")), "float16")
    return rearrange(x)


def _without_axis(mode: Mode, x: Tensor, axis: int) -> Tensor:
    return with_zeros_if_none_arrives(_rearranged(mode, x, lambda x: x.squeeze(axis)))


def _has_linear_logits(operands: Sequence[Any]) -> bool:
    return isinstance(operands[0], LinearLogits) or isinstance(operands[-1], LinearLogits)


class RowOperator:
    """`form` is the function on the portable path. `portable` replaces the form's own `results`.

    On either path the results keep the class axis, as a graph fails on a 0-D gradient.
    """

    def __init__(
        self, name: str, form: Any, portable: Callable[[Mode, RowCall], list[Tensor]] | None = None
    ) -> None:
        self._name, self._form, self._portable = name, form, portable or form.results
        self._takes_0d = not ALL_OF_LOGITS[name].reduces
        self._takes_labels = ALL_OF_LOGITS[name].labels is not None

    def __call__(self, *given: Any, axis: Any, group: Any, **keywords: Any) -> list[Tensor]:
        """`given` has the logits, and then any labels."""
        if group is None and self._takes_labels:
            result = short_route.at_label(self._name, given[0], given[1], axis, **keywords)
            if result is not None:
                return [result]
        mode = current_mode()
        ranks = split_by_group.ranks_of(mode, self._name, group)
        with without_autocast():
            if _has_linear_logits(given):
                given = route.prepared(mode, self._name, given, axis, ranks)
            with split_by_group.refusing_together(self._name, ranks):
                is_0d = self._takes_0d and is_tensor(given[0]) and given[0].ndim == 0
                if is_0d and one_axis(self._name, axis) in (0, -1):
                    (x,) = checked(mode, self._name, {"x": given[0]}, FLOATS + INTEGERS).values()
                    given = (_rearranged(mode, x, lambda x: x.unsqueeze(0)),)
                call = arguments.call_of(mode, self._name, given, axis=axis, **keywords)
                if _has_linear_logits(given) and route.needs_whole_logits(mode, call):
                    call = route.made_whole(mode, call)
            return self._results(mode, call._replace(keepdim=False) if is_0d else call, ranks)

    def _results(self, mode: Mode, call: RowCall, ranks: Ranks | None) -> list[Tensor]:
        if (
            not ranks
            and not _has_linear_logits(call.operands)
            and shards.any_is_distributed(call.tensors)
        ):
            return split_by_mesh.results(call, functools.partial(self._of_own_rows, mode))
        return self._of_own_rows(mode, call, ranks)

    def _of_own_rows(self, mode: Mode, call: RowCall, ranks: Ranks | None) -> list[Tensor]:
        if _has_linear_logits(call.operands):
            results = route.results(call, ranks, self._form)
            if call.excluded is not None and not ranks:
                results = [chosen_classes.refusing_unknown_classes(mode, call, *results)]
        elif ranks:
            results = split_by_group.results(call, ranks, self._on_path)
        else:
            results = self._of_whole_rows(mode, call)
        return [
            x if keeps else _without_axis(mode, x, call.axis)
            for x, keeps in zip(results, call.keeps_axis, strict=True)
        ]

    def _of_whole_rows(self, mode: Mode, call: RowCall) -> list[Tensor]:
        if mode is not DYNAMIC:
            watch_saves()
        call = arguments.promoted(mode, call)
        classes = min((each.shape[call.axis] for each in call.operands), key=abs)
        arguments.check_whole_rows(mode, call, classes)
        if classes == 0 and not call.reduces:
            return [cast(mode, call.operands[0], call.dtype).clone()]
        if classes == 0:
            call = arguments.with_a_masked_class(call)
        return self._on_path(mode, call, backend.is_native_for(mode, call.operands))

    def _on_path(self, mode: Mode, call: RowCall, is_native: bool) -> list[Tensor]:
        if call.k:
            call = chosen_classes.with_highest_as_labels(mode, call, is_native)
            assert call.label is not None
            # The backward pass reads the labels, whatever the caller does to its own.
            return [*self._on_path(mode, call._replace(k=0), is_native), call.label.clone()]
        if call.excluded is not None:
            (result,) = self._on_path(mode, chosen_classes.without_excluded(mode, call), is_native)
            return [chosen_classes.refusing_unknown_classes(mode, call, result)]
        if is_native:
            return native.results(mode, call)
        results = self._portable(mode, call)
        return (
            results if call.row_mask is None else [of_real_rows(x, call.row_mask) for x in results]
        )
