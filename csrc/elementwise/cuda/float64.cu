#include "elementwise/cuda/find.h"

bool pn::find_float64_kernels(const pn_call& call, Kernels& kernels) {
  return visit_operator<Float64>(call, Finder{kernels});
}
