#include "rows/cuda/kernels.h"

pn::Kernel<pn::RowArguments> pn::rows_in_double(int op) {
  return visit_function(
      op, [](auto function) { return kernel_of<RowsInDouble<decltype(function)>>(); });
}

int pn::reductions_in_float(int op) {
  return visit_function(op, [](auto function) { return decltype(function)::kReductionsInFloat; });
}
