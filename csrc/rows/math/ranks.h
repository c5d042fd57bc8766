// The summary of a whole row, also where several ranks each hold a slice of it.
//
// A kernel cannot wait for another rank. So a function of split rows is run once for each of its
// reductions, which are numbered. In round r, those before r are known, and reduction r summarises
// this rank's slice. The caller then gathers these parts, and the next round merges them in the
// ranks' order. Whatever is computed after a reduction that is not yet known is thrown away.
//
// An everyday row takes one round. JS takes two, and three for rows that hardly overlap. A row that
// needs float64 takes up to three more. The backward pass is local, but for one sum in log_softmax.
#pragma once

#include "rows/job.h"

namespace pn {
namespace {

// A CPU compiles each kind of merge only once.
template <class Summariser, class Summary>
#ifdef __CUDACC__
PN_FUNCTION
#else
__attribute__((noinline))
#endif
    void merge_into(const Summariser& summariser, Summary& a, const Summary& b) {
  a = summariser.merge(a, b);
}

template <int kReads, class Team, class Summariser>
PN_FUNCTION auto summary_of_row(Team& team, const Summariser summariser) {
  using Summary = typename Summariser::Summary;
  static_assert(sizeof(Summary) / sizeof(typename Team::Number) < PN_PART_LENGTH);
  const pn_split& split = team.job.split;
  const int round = team.reductions++;
  Summary summary = summariser.empty();
  if (!team.is_split() || (round == split.round && !split.only_joins))
    summary = team.template reduce<kReads>(summariser);
  if (!team.is_split() || round > split.round) return summary;

  const int64_t table = team.job.rows * PN_PART_LENGTH;
  const bool merges = split.gathered && round == split.round - !split.only_joins;
  for (int rank = 0; merges && rank < split.ranks; ++rank) {
    const double* const parts = split.gathered + rank * table + 1;
    merge_into(summariser, summary, team.template load<Summary>(parts, PN_PART_LENGTH));
  }
  if (round == split.round) {
    team.save_part(split.own + 1, summary);
  } else if (merges) {
    team.save(split.merged + round * table, PN_PART_LENGTH, summary);
  } else {
    summary = team.template load<Summary>(split.merged + round * table, PN_PART_LENGTH);
  }
  return summary;
}

template <class Team>
PN_FUNCTION bool is_only_summarising(const Team& team) {
  return team.is_split() && team.job.split.own;
}

// Whether the rows have needed a reduction that is not yet known. If so, that is noted for the
// caller.
template <class Team>
PN_FUNCTION bool needs_another_round(Team& team, int first_reduction) {
  const pn_split& split = team.job.split;
  if (!team.is_split() || team.reductions == first_reduction) return false;
  if (team.reductions <= split.round) return false;
  return team.save(split.own, PN_PART_LENGTH, typename Team::Number(1)), true;
}

}  // namespace
}  // namespace pn
