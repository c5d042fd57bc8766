// Runs one function on a team's rows. A function is a struct with these members:
//
//   State<T>                         what is known of a row after its reductions
//   find(team)                       computes the State
//   value, gradients, second_order   write the results, from the State
//   kReductionsInFloat               how many reductions `find` makes in float32
//   kIsHeavy                         whether its gradient needs many of a GPU's registers
//   kUsesWideVectors                 whether a CPU compiles it once more, for rows of few classes
#pragma once

#include "rows/math/cross_entropy.h"
#include "rows/math/js.h"
#include "rows/math/kl.h"
#include "rows/math/log_prob.h"
#include "rows/math/log_softmax.h"

namespace pn {
namespace {

// Where the rows' summaries come from.
enum class Summaries { kFound, kLoaded, kEither };

// Returns true for each row that is finished. The others must be computed again in float64.
// A GPU knows `order` and `summaries` as it compiles, and so leaves out what it does not need.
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
  const int first_reduction = team.reductions =
      kIsSingle<T> || !job.tries_float ? 0 : Function::kReductionsInFloat;

  bool loads = summaries == Summaries::kEither ? order > 0 && job.summaries
                                               : summaries == Summaries::kLoaded;
  if (loads) {
    saved = team.template load<Saved>(job.summaries, PN_SUMMARY_LENGTH);
    // The state comes from float32 if only the incoming gradient is too large for that. Whole rows
    // are then summarised again. Split rows cannot be, as the other ranks would have to take part.
    if constexpr (!kIsSingle<T>) {
      loads = job.has_other_ranks || everywhere(saved.width == width);
      saved.state.adopt(FromFloat<T>(job, saved.width != width));
    }
  }
  if (!loads) saved = {width, Function::find(team)};
  const auto all_done = width == width;
  if (needs_another_round(team, first_reduction)) return all_done;
  auto is_valid = all_done;
  if constexpr (kIsSingle<T>)
    is_valid = all(saved.width == width, saved.state.kind != kNeedsDouble);
  if (everywhere(!is_valid)) return is_valid;

  if (order == 0) {
    if (is_only_summarising(team)) return is_valid;
    if (job.summaries) team.save(job.summaries, PN_SUMMARY_LENGTH, saved);
    Function::value(team, saved.state);
  } else if (order == 1) {
    const auto has_suited_float = Function::gradients(team, saved.state);
    if (needs_another_round(team, first_reduction)) return all_done;
    if constexpr (kIsSingle<T>) is_valid = all(is_valid, has_suited_float);
  } else if constexpr (!kIsSingle<T>) {
    Function::second_order(team, saved.state);
  }
  return is_valid;
}

// Calls visitor(Function()) for an operator that make_job has accepted.
template <class Visitor>
auto visit_function(int op, Visitor visitor) {
#define PN_VISIT(name, Function, ...) \
  if (op == PN_OP_##name) return visitor(Function());
  PN_ROW_OPERATORS(PN_VISIT)
#undef PN_VISIT
  return visitor(LogProb());
}

}  // namespace
}  // namespace pn
