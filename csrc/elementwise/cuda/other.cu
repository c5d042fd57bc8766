#include "elementwise/cuda/find.h"

bool pn::find_other_kernels(const pn_call& call, Kernels& kernels) {
  return visit_without_arithmetic(call, Finder{kernels});
}
