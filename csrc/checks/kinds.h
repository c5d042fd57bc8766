// Each kernel as plain data, so that what checks it is compiled once and not for each.
#pragma once

#include <optional>
#include <vector>

#include "pn_kernels.h"

namespace pn {

struct Outcome {
  uint64_t bits;
  double term;  // the same before it was rounded to a half type
};

struct Kind {
  int op, part, dtype;
  int input_count, input_size, output_size;
  uint64_t sign, min_normal, one, top, nan;  // bits of the inputs' format; 0 for an integer

  // The careful scalar function, of the bits of each input.
  Outcome (*apply)(const uint64_t* inputs);
  // These are null for a kernel that only moves bits, and the last if a GPU has no shortcut.
  uint64_t (*rounded)(double total);
  std::optional<double> (*attempt)(const uint64_t* inputs);

  uint64_t canonical(uint64_t result) const {
    return rounded && (result & ~sign) > top ? nan : result;
  }
};

std::optional<Kind> find_kind(int op, int part, int dtype);
std::vector<Kind> every_kind();

}  // namespace pn
