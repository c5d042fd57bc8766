// What the functions that take labels share.
#pragma once

#include "rows/job.h"

namespace pn {
namespace {

// Calls visit(index, label) for this thread's share of the row's labels.
template <class Row, class Visit>
PN_FUNCTION void each_label(const Row& row, Visit visit) {
  for (int64_t i = row.first; i < row.job.labels.length; i += row.step) visit(i, row.label(i));
}

PN_FUNCTION bool is_a_class(const RowJob& job, int64_t label) {
  return label >= 0 && label < job.split.all_classes && label != job.options.ignore_index;
}

// Writes result_at(logit) for each label. An ignored label gives 0, and any other that is no class
// gives NaN. Another rank's class gives 0, as the caller adds up the ranks' results.
template <class Row, class ResultAt>
PN_FUNCTION void write_at_labels(const Row& row, ResultAt result_at) {
  using N = decltype(row.read(kP, 0));
  const RowJob& job = row.job;
  each_label(row, [&](int64_t i, int64_t label) {
    N result = label == job.options.ignore_index ? 0 : not_a_number<N>();
    if (is_a_class(job, label)) {
      const int64_t place = label - job.split.first_class;
      result = place >= 0 && place < job.classes ? result_at(row.read(kP, place)) : 0;
    }
    row.write(kValue, i, result);
  });
}

}  // namespace
}  // namespace pn
