#include "rows/cuda/kernels.h"

pn::Kernel<pn::RowArguments> pn::float16_rows(int op, int order, bool loads) {
  return rows_in_float<Float16>(op, order, loads);
}
