// One function of a team's rows, of any order.
#pragma once

#include "rows/math/js.h"
#include "rows/math/kl.h"
#include "rows/math/softmax.h"

namespace pn {
namespace {

// Where the rows' summaries come from.
enum class Summaries { kFound, kLoaded, kEither };

// Returns where nothing is left for double to do. A GPU knows `order` and `summaries` as it
// compiles, and so leaves out what it does not need.
template <class Function, class Team, class T = typename Team::Number>
PN_FUNCTION auto run_rows(Team& team, int order, Summaries summaries) {
  using State = typename Function::template State<T>;
  static_assert(sizeof(State) / sizeof(T) < PN_SUMMARY_LENGTH);
  // A saved summary starts with the size of the numbers that it was found in.
  struct Saved {
    T width;
    State state;
  } saved;
  const RowJob& job = team.job;
  const T width = sizeof(ElementOf<T>);
  const int first_reduction = team.reductions = kIsSingle<T> ? 0 : job.reductions_in_float;

  if (summaries == Summaries::kEither ? order > 0 && job.summaries
                                      : summaries == Summaries::kLoaded) {
    saved = team.template load<Saved>(job.summaries, PN_SUMMARY_LENGTH);
    // Float has found the row's state, but cannot bear the size of the incoming gradient.
    if constexpr (!kIsSingle<T>) saved.state.adopt(FromFloat<T>(job, saved.width != width));
  } else {
    saved = {width, Function::find(team)};
  }
  const auto all_done = width == width;
  if (asks_for_a_round(team, first_reduction)) return all_done;
  auto is_valid = all_done;
  if constexpr (kIsSingle<T>) is_valid = all(saved.width == width, saved.state.kind != kUndefined);
  if (everywhere(!is_valid)) return is_valid;

  if (order == 0) {
    if (is_only_summarising(team)) return is_valid;
    if (job.summaries) team.save(job.summaries, PN_SUMMARY_LENGTH, saved);
    Function::value(team, saved.state);
  } else if (order == 1) {
    const auto was_tame = Function::gradients(team, saved.state);
    if (asks_for_a_round(team, first_reduction)) return all_done;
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
