// pn_tile, the operator for the small steps around a tile of logits. No graph holds it.
//
// It writes into its input "To", or into a new matrix if that is empty. _logits/tiles/kernels.py
// alone calls it, and sees to it that every offset lies inside its tensor.
#pragma once

#include "paddle/context.h"

namespace pn {
namespace {

class Tiles {
 public:
  static void register_with_paddle() {
    OpMetaInfoBuilder("pn_tile", 0)
        .Inputs({"From", "To", "Beside"})
        .Outputs({"Out"})
        .Attrs({"words: std::vector<int64_t>"})
        .SetKernelFn(on_its_device<run>);
  }

 private:
  // The attribute. _Words in _logits/tiles/kernels.py has the same fields.
  struct Words {
    int64_t step, rows, columns, result_dtype;
    int64_t from_offset, from_row_stride, from_column_stride, to_offset, to_row_stride;
    int64_t beside_row_stride, count, first_class;
    double cap;
  };

  static pn_matrix matrix_of(const Tensor& tensor, int64_t offset, int64_t row_stride,
                             int64_t column_stride = 1) {
    char* const data = static_cast<char*>(describe(tensor).data);
    return {data ? data + offset * phi::SizeOf(tensor.dtype()) : nullptr,
            dtype_code(tensor.dtype()), row_stride, column_stride};
  }

  static void run(Context* context) {
    constexpr DataType kFloats[] = {DataType::FLOAT16, DataType::BFLOAT16, DataType::FLOAT32,
                                    DataType::FLOAT64};
    Words w;
    memcpy(&w, context->AttrAt<std::vector<int64_t>>(0).data(), sizeof w);
    const Tensor &from = context->InputAt(0), &given = context->InputAt(1);
    check_operands("LinearLogits", from, from);
    const phi::Place place = place_of(from);
    const Tensor to =
        given.numel() ? given : allocate({w.rows, w.columns}, kFloats[w.result_dtype], place);
    const pn_tile_call call = {
        int(w.step),
        w.rows,
        w.columns,
        matrix_of(from, w.from_offset, w.from_row_stride, w.from_column_stride),
        matrix_of(to, w.to_offset, w.to_row_stride),
        matrix_of(context->InputAt(2), 0, w.beside_row_stride),
        w.count,
        w.first_class,
        w.cap};
    if (is_gpu(place)) {
      run_on_gpu(
          "LinearLogits", place, [](size_t* bytes) -> const char* { return *bytes = 0, nullptr; },
          [&](void*, void* stream) { return gpu().run_tile(&call, stream); });
    } else {
      if (!is_cpu(place)) fail("LinearLogits", "no kernel for this device");
      pn_cpu_run_tile(&call, parallel_for);
    }
    // FLAGS_check_nan_inf reads a result, and a given "To" may be only partly written.
    set_output(context, 0, given.numel() ? allocate({0}, to.dtype(), place) : to);
  }
};

}  // namespace
}  // namespace pn
