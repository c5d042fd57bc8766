// Keeps a row's top class out of its summary. The other classes are then weighed against the
// highest of themselves, and keep their precision however far the top class leads.
//
// A summariser of those other classes differs from a plain one in two members. `of(tile, top)`
// passes each class through `top.exchange`, and `of_one(held)` is the summary of a single class.
#pragma once

#include "rows/math/weights.h"

namespace pn {
namespace {

// One class: its prescaled logit, and its q or its soft label.
template <class T>
struct TopClass {
  T p, paired_value;

  // Keeps the higher of this class and `next`, and returns the other. A NaN is never kept.
  PN_FUNCTION TopClass exchange(TopClass next) {
    const auto leads = next.p > p;
    const TopClass lower = {smaller(p, next.p), pick(leads, paired_value, next.paired_value)};
    *this = {highest(next.p, p), pick(leads, next.paired_value, paired_value)};
    return lower;
  }
};

template <class T, class OfRest>
struct TopApart {
  struct Summary {
    TopClass<T> top;
    typename OfRest::Summary rest;
  };

  OfRest of_rest;

  PN_FUNCTION Summary empty() const { return {OfRest::no_class(), of_rest.empty()}; }

  PN_FUNCTION Summary merge(Summary a, const Summary& b) const {
    const typename OfRest::Summary lower = of_rest.of_one(a.top.exchange(b.top));
    typename OfRest::Summary next = b.rest;
    // The loop keeps a GPU from having the code of a merge twice.
    PN_ROLLED
    for (int i = 0; i < 2; ++i, next = lower) merge_into(of_rest, a.rest, next);
    return a;
  }
};

// Each member of a team holds its top class from one tile to the next.
template <class T, class OfRest, class Fold>
PN_FUNCTION auto summary_of_tiles(const TopApart<T, OfRest>& summariser, Fold fold) {
  TopClass<T> top = OfRest::no_class();
  const OfRest& of_rest = summariser.of_rest;
  const auto rest =
      fold(of_rest, [&](const auto& tile) PN_INLINED { return of_rest.of(tile, top); });
  return typename TopApart<T, OfRest>::Summary{top, rest};
}

// Finds the member that holds the row's top class.
template <class T>
struct LeaderFinder {
  struct Summary {
    TopClass<T> top;
    T member;
  };
  PN_FUNCTION Summary merge(Summary a, const Summary& b) const {
    a.member = pick(b.top.p > a.top.p, b.member, a.member);
    return a.top.exchange(b.top), a;
  }
};

// The other members first put their classes back, which halves the work of each later merge.
template <class T, class OfRest, class Members, class Own>
PN_FUNCTION auto summary_of_members(const TopApart<T, OfRest>& summariser, const Members& members,
                                    Own own) {
  const OfRest& of_rest = summariser.of_rest;
  const auto leader = members.merged(LeaderFinder<T>(), [&](int member) PN_INLINED {
    return typename LeaderFinder<T>::Summary{own(member).top, members.number(member)};
  });
  const auto rest = members.merged(of_rest, [&](int member) PN_INLINED {
    auto s = own(member);
    const auto leads = members.number(member) == leader.member;
    const TopClass<T> none = OfRest::no_class();
    merge_into(of_rest, s.rest,
               of_rest.of_one({pick(leads, none.p, s.top.p),
                               pick(leads, none.paired_value, s.top.paired_value)}));
    return s.rest;
  });
  return typename TopApart<T, OfRest>::Summary{leader.top, rest};
}

}  // namespace
}  // namespace pn
