#include "rows/cuda/kernels.h"

pn::Kernel<pn::RowArguments> pn::bfloat16_rows(int op, int order, bool loads) {
  return rows_in_float<BFloat16>(op, order, loads);
}
