// Between short rows that follow each other in memory, and vectors with a lane for each row.
//
// A register is made of pieces of 16 bytes. Every instruction set is quick to load or store a
// piece, and to shuffle within pieces. So a few classes at a time are transposed as small squares.
#pragma once

#include <utility>

#include "cpu/vector.h"
#include "rows/math/team.h"

namespace pn {
namespace {

template <class Element>
class Transposer {
 public:
  static constexpr int kSide = 16 / sizeof(Element);  // of a square
  static constexpr int kRows = kRegisterBytes / sizeof(Element);
  using Part = Register<Element>;

  // Both take kSide classes of kRows rows. Where a row ends sooner, they run on into the next one.
  static PN_FUNCTION Numbers<Part, kSide> load(const Element* rows, int length) {
    Numbers<Part, kSide> parts;
    unrolled<kSide>([&](int i)
                        PN_INLINED { parts[i] = pieces(rows + i * length, kSide * length); });
    return transposed(parts);
  }
  // The rows are written in order, so each one overwrites what has run on into it.
  static PN_FUNCTION void store(Element* rows, int length, Numbers<Part, kSide> classes) {
    const auto parts = transposed(classes);
    unrolled<kRows>([&](int row) PN_INLINED {
      const Piece piece =
          piece_of(parts[row % kSide], row / kSide, std::make_index_sequence<kSide>());
      memcpy(rows + row * length, &piece, sizeof piece);
    });
  }

 private:
  using Piece = Register<Element, 16>;

  template <size_t... kLane>
  static PN_FUNCTION Piece piece_of(Part part, int index, std::index_sequence<kLane...>) {
    return Piece{part[index * kSide + kLane]...};
  }

  static PN_FUNCTION Part pieces(const Element* first, [[maybe_unused]] int apart) {
    const auto at = [&](int index) PN_INLINED {
      Register<float, 16> piece;
      return memcpy(&piece, first + index * apart, sizeof piece), piece;
    };
#if defined(__AVX512F__)
    __m512 part = _mm512_maskz_broadcast_f32x4(0xffff, at(0));
    part = _mm512_insertf32x4(part, at(1), 1), part = _mm512_insertf32x4(part, at(2), 2);
    return (Part)_mm512_insertf32x4(part, at(3), 3);
#elif defined(__AVX2__)
    return (Part)_mm256_set_m128(at(1), at(0));
#else
    return (Part)at(0);
#endif
  }

  // In each piece, one half of a's lanes and of b's in turn.
  template <int kHalf, size_t... kLane>
  static PN_FUNCTION Part zipped(Part a, Part b, std::index_sequence<kLane...>) {
    return Part{
        (kLane % 2 ? b : a)[kLane / kSide * kSide + (kHalf * kSide + kLane % kSide) / 2]...};
  }

  static PN_FUNCTION Numbers<Part, kSide> transposed(Numbers<Part, kSide> parts) {
    unrolled<kSide / 2>([&](int) PN_INLINED {
      const auto before = parts;
      unrolled<kSide / 2>([&](int i) PN_INLINED {
        const Part a = before[i], b = before[i + kSide / 2];
        parts[2 * i] = zipped<0>(a, b, std::make_index_sequence<kRows>());
        parts[2 * i + 1] = zipped<1>(a, b, std::make_index_sequence<kRows>());
      });
    });
    return parts;
  }
};

// A block has `length` vectors, and room for one more. `classes` has room for whole squares.
template <class Element, int kParts>
__attribute__((noinline)) void to_classes(const Vector<Element, kParts>* block, int length,
                                          Vector<Element, kParts>* classes) {
  using Squares = Transposer<Element>;
  for (int part = 0; part < kParts; ++part) {
    const Element* const rows =
        reinterpret_cast<const Element*>(block) + part * Squares::kRows * length;
    for (int first = 0; first < length; first += Squares::kSide) {
      const auto parts = Squares::load(rows + first, length);
      unrolled<Squares::kSide>([&](int i) PN_INLINED { classes[first + i].part[part] = parts[i]; });
    }
  }
}

// The last classes go first, as they are the ones that run on.
template <class Element, int kParts>
__attribute__((noinline)) void to_rows(const Vector<Element, kParts>* classes, int length,
                                       Vector<Element, kParts>* block) {
  using Squares = Transposer<Element>;
  for (int part = 0; part < kParts; ++part) {
    Element* const rows = reinterpret_cast<Element*>(block) + part * Squares::kRows * length;
    for (int first = (length - 1) / Squares::kSide * Squares::kSide; first >= 0;
         first -= Squares::kSide) {
      Numbers<Register<Element>, Squares::kSide> parts;
      unrolled<Squares::kSide>([&](int i) PN_INLINED { parts[i] = classes[first + i].part[part]; });
      Squares::store(rows + first, length, parts);
    }
  }
}

}  // namespace
}  // namespace pn
