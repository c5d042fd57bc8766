// One function of a team's rows, of any order.
#pragma once

#include "rows/math/js.h"
#include "rows/math/kl.h"
#include "rows/math/softmax.h"

namespace pn {
namespace {

// Where the rows' summaries come from. Those that float has saved are of no use to double.
enum class Summaries { kFound, kLoaded, kEither };

// Returns where the results are valid, as in double they always are. A GPU knows `order` and
// `summaries` as it compiles, and so leaves out what it does not need.
template <class Function, class Team, class T = typename Team::Number>
PN_FUNCTION auto run_rows(Team& team, int order, Summaries summaries) {
  using State = typename Function::template State<T>;
  static_assert(sizeof(State) / sizeof(T) < PN_SUMMARY_LENGTH);
  // A saved summary starts with the size of the numbers that it was found in.
  struct Saved {
    T width;
    State state;
  } saved = {};
  const T width = sizeof(ElementOf<T>);

  const bool has_summaries = summaries == Summaries::kEither ? order > 0 && team.job.summaries
                                                             : summaries == Summaries::kLoaded;
  if (has_summaries) saved = team.template load<Saved>();
  if (!has_summaries || (!kIsSingle<T> && !everywhere(saved.width == width))) {
    saved = {width, Function::find(team)};
  }
  auto is_valid = all(saved.width == width, saved.state.kind != (kIsSingle<T> ? kUndefined : -1));
  if (everywhere(!is_valid)) return is_valid;

  if (order == 0) {
    if (team.job.summaries) team.save(saved);
    Function::value(team, saved.state);
  } else if (order == 1) {
    const auto was_tame = Function::gradients(team, saved.state);
    if constexpr (kIsSingle<T>) is_valid = all(is_valid, was_tame);
  } else if constexpr (!kIsSingle<T>) {
    Function::second_order(team, saved.state);
  }
  return is_valid;
}

// Calls visitor(Function()) for an operator that make_job has accepted.
template <class Visitor>
auto visit_function(int op, Visitor visitor) {
  if (op == PN_OP_log_softmax) return visitor(LogSoftmax());
  if (op == PN_OP_kl_from_logits) return visitor(Kl());
  return op == PN_OP_js_from_logits ? visitor(Js()) : visitor(Policy());
}

}  // namespace
}  // namespace pn
