// A checksum of a tensor's bits, by which a LinearLogits notices that an argument has changed.
#pragma once

#include "common/formats.h"

namespace pn {
namespace {

// At each place this maps words one to one, so no change of a single word keeps the sum.
PN_FUNCTION uint64_t mixed(uint64_t word, uint64_t place) {
  uint64_t x = word + place * 0x9e3779b97f4a7c15;
  x = (x ^ x >> 32) * 0xd6e8feb86659fd93;
  x = (x ^ x >> 32) * 0xd6e8feb86659fd93;
  return x ^ x >> 32;
}

// One of the call's sums. On a GPU neighbouring threads read neighbouring words, and on a CPU each
// part reads a run of them. The total is the same.
template <class Word, bool kInterleaves>
PN_FUNCTION uint64_t sum_of_words(const pn_tile_call& call, int64_t bytes, int64_t part) {
  typedef Word __attribute__((may_alias)) AnyBits;
  const AnyBits* const words = static_cast<const AnyBits*>(call.from.data);
  const int64_t count = bytes / int64_t(sizeof(Word)), each = (count + call.rows - 1) / call.rows;
  const int64_t end = kInterleaves ? count : smaller(count, (part + 1) * each);
  uint64_t sum = 0;
  for (int64_t i = kInterleaves ? part : part * each; i < end; i += kInterleaves ? call.rows : 1)
    sum += mixed(words[i], i);
  return sum;
}

template <bool kInterleaves>
PN_FUNCTION void write_checksum(const pn_tile_call& call, int64_t part) {
  const int64_t bytes = call.columns * size_of_dtype(call.from.dtype);
  const bool has_long_words = (uintptr_t(call.from.data) | bytes) % 8 == 0;
  static_cast<uint64_t*>(call.to.data)[part] =
      has_long_words ? sum_of_words<uint64_t, kInterleaves>(call, bytes, part)
                     : sum_of_words<uint16_t, kInterleaves>(call, bytes, part);
}

}  // namespace
}  // namespace pn
