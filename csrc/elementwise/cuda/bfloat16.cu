#include "elementwise/cuda/find.h"

bool pn::find_bfloat16_kernels(const pn_call& call, Kernels& kernels) {
  return visit_operator<BFloat16>(call, Finder{kernels});
}
