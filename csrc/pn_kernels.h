// The interface of the kernel libraries, with C linkage. It is private to this package and may
// change freely.
#pragma once

#include <stddef.h>
#include <stdint.h>

// X(name, scalar function, operand count, kind). The one list that drives the CPU loops, the CUDA
// kernels and the registration with Paddle.
#define PN_OPERATORS(X)                                                         \
  X(xlogy, Xlogy, 2, PN_DIFFERENTIABLE)                                         \
  X(xlog1py, Xlog1py, 2, PN_DIFFERENTIABLE)                                     \
  X(entr, Entr, 1, PN_DIFFERENTIABLE)                                           \
  X(rel_entr, RelEntr, 2, PN_DIFFERENTIABLE)                                    \
  X(kl_div, KlDiv, 2, PN_DIFFERENTIABLE)                                        \
  X(signbit, Signbit, 1, PN_BITS_TO_BOOL)                                       \
  X(nextafter, Nextafter, 2, PN_BITS_TO_BITS)                                   \
  X(spacing, Spacing, 1, PN_BITS_TO_BITS)                                       \
  X(ulp_distance, UlpDistance, 2, PN_BITS_TO_INT64)                             \
  X(expm1mx, Expm1mx, 1, PN_DIFFERENTIABLE)                                     \
  X(softplus, Softplus, 1, PN_DIFFERENTIABLE)                                   \
  X(log_sigmoid, LogSigmoid, 1, PN_DIFFERENTIABLE)                              \
  X(log1mexp, Log1mexp, 1, PN_DIFFERENTIABLE)                                   \
  X(binary_cross_entropy_from_logits, BinaryCrossEntropy, 2, PN_DIFFERENTIABLE) \
  X(poisson_log_density, PoissonLogDensity, 2, PN_DIFFERENTIABLE)               \
  X(gamma_log_density, GammaLogDensity, 2, PN_DIFFERENTIABLE)

// X(name, struct in rows/math, operands of logits, trait): the functions of rows. Saved models hold
// their places in this list.
#define PN_ROW_OPERATORS(X)                             \
  X(log_softmax, LogSoftmax, 1, kKeepsClasses)          \
  X(entropy_from_logits, LogProb, 1, kGivesEntropy)     \
  X(kl_from_logits, Kl, 2, kCompares)                   \
  X(js_from_logits, Js, 2, kCompares)                   \
  X(log_prob_from_logits, LogProb, 1, kTakesManyLabels) \
  X(logsumexp, CrossEntropy, 1, kGivesLogsumexp)        \
  X(cross_entropy_from_logits, CrossEntropy, 1, kTakesTarget)

#define PN_EXPORT __attribute__((visibility("default")))

extern "C" {

enum pn_kind { PN_DIFFERENTIABLE, PN_BITS_TO_BITS, PN_BITS_TO_BOOL, PN_BITS_TO_INT64 };

#define PN_ENUMERATOR(name, ...) PN_OP_##name,
enum pn_op { PN_OPERATORS(PN_ENUMERATOR) PN_OP_COUNT };
enum pn_row_op { PN_ROW_OPERATORS(PN_ENUMERATOR) PN_ROW_OP_COUNT };
#undef PN_ENUMERATOR

#define PN_LOGIT_COUNT(name, Function, count, trait) count,
constexpr int kLogitCounts[] = {PN_ROW_OPERATORS(PN_LOGIT_COUNT)};
#undef PN_LOGIT_COUNT

// What a function of rows takes and gives. A target is one label for each row, or soft labels.
enum class RowTrait {
  kKeepsClasses,
  kGivesEntropy,
  kGivesLogsumexp,
  kCompares,
  kTakesManyLabels,
  kTakesTarget
};
#define PN_TRAIT(name, Function, count, trait) RowTrait::trait,
constexpr RowTrait kRowTraits[] = {PN_ROW_OPERATORS(PN_TRAIT)};
#undef PN_TRAIT

// Which function of f(x, y) to compute. g is the gradient that arrives at f's result; ggx and ggy
// are those that arrive at its two gradients. An operator of one operand is given x again as y.
enum pn_part {
  PN_VALUE,     // (x, y)               f
  PN_GRAD_X,    // (x, y, g)            g fx
  PN_GRAD_Y,    // (x, y, g)            g fy
  PN_SECOND_X,  // (x, y, g, ggx, ggy)  g (ggx fxx + ggy fxy)
  PN_SECOND_Y,  // (x, y, g, ggx, ggy)  g (ggx fxy + ggy fyy)
  PN_SECOND_G,  // (x, y, g, ggx, ggy)  ggx fx + ggy fy
  PN_PART_COUNT
};

enum pn_dtype {
  PN_FLOAT16,
  PN_BFLOAT16,
  PN_FLOAT32,
  PN_FLOAT64,
  PN_FLOAT8_E4M3FN,
  PN_FLOAT8_E5M2,
  PN_INT8,
  PN_INT16,
  PN_INT32,
  PN_INT64,
  PN_UINT8,  // and bool
  PN_DTYPE_COUNT
};

enum pn_isa { PN_BASELINE, PN_AVX2, PN_AVX512, PN_ISA_COUNT };

enum { PN_MAX_RANK = 9, PN_MAX_INPUTS = 5, PN_MAX_CALLS = 3 };

// Dense and row-major.
typedef struct {
  void* data;
  const int64_t* shape;
  int rank;
} pn_tensor;

// The inputs share one dtype and broadcast together. The output has the shape of that broadcast;
// a gradient's may instead broadcast to it, and is then summed. It overlaps no input.
typedef struct {
  int op, part, dtype;
  pn_tensor inputs[PN_MAX_INPUTS];
  pn_tensor output;
} pn_call;

typedef struct {
  pn_tensor tensor;
  int dtype;
} pn_typed_tensor;

enum { PN_SUMMARY_LENGTH = 24, PN_PART_LENGTH = 13, PN_MOST_ROUNDS = 6 };

// For rows of which each of several ranks holds a slice. A call with `own` is one round: it writes
// no output, and leaves a part of PN_PART_LENGTH numbers for each row that is not finished. The
// first of them is 1, on every rank alike. Once no row has a part, a call without `own` gives the
// results. It must fill the summaries. At order 1, only log_softmax has rounds. There is no
// order 2.
//
// A rank may take its slice a tile at a time. It runs a round on each tile, and then once more with
// `only_joins`, which makes one part of those in `gathered` and reads no logits.
typedef struct {
  int ranks;  // 0 for whole rows
  int round;  // how many have gone before
  int64_t first_class, all_classes;
  double* own;             // zeros, with room for each row's part
  const double* gathered;  // the parts of the round before, rank after rank; null if merged already
  double* merged;          // room for PN_MOST_ROUNDS times `own`, kept from call to call
  int64_t only_joins;
} pn_split;

// The options of the functions of rows, with their defaults. RowOptions in _logits/options.py has
// the same fields in the same order. Saved models hold them as a list of 64-bit words, so a new
// option goes at the end, and its default must leave every result as it was.
struct pn_row_options {
  double temperature = 1;
  double weight = 0.5;  // of p, in JS
  int64_t ignore_index = -100;
  int64_t return_entropy = 0;
  int64_t has_row_mask = 0;
  int64_t has_soft_labels = 0;  // which are then given as q
  double label_smoothing = 0;
  double z_loss = 0;
};

// A function of each row along `axis`, which counts from the end: -1 is the last. The operands
// broadcast on their other axes. Every other tensor has the shape of that broadcast, but for its
// extent on the axis: that of a value is 1, or for log_prob_from_logits the number of labels and
// then perhaps the entropy. An output with no data is not wanted.
//
//   order  inputs                        outputs
//   0      p, q                          value
//   1      p, q, g                       the gradients of p and q
//   2      p, q, g, and what arrives at  the gradients of p, q and g
//          each of those two gradients
//
// An operator of one operand is given what belongs to p again for q. The value and g have
// `result_dtype`, and the other inputs that of p. The gradient of an operand has that too, or for a
// half type float32. So have soft labels, and what arrives at their gradient.
//
// The row mask has bytes, and broadcasts to the rows. A row where it is 0 has 0 in every output.
typedef struct {
  int op, order, axis, result_dtype;
  pn_row_options options;
  pn_typed_tensor inputs[PN_MAX_INPUTS], labels, row_mask, outputs[PN_MAX_CALLS];
  // Null, or PN_SUMMARY_LENGTH numbers for each row. Order 0 fills them, and order 1 reads them in
  // place of summarising the rows again.
  double* summaries;
  pn_split split;
} pn_rows_call;

// The small steps around a tile of logits, which is a matrix of `rows` and `columns`.
enum pn_tile_step {
  // to = from, or to += from, in any two float dtypes. If `beside` has data, it has the int64 index
  // of each row in `from`, where a negative one stands for zeros.
  PN_COPY,
  PN_ADD,
  // to = cap tanh(from / cap). If `beside` has data, it is a bias, and a class at -inf stays there.
  PN_CAP,
  // to = from times the slope of that step, whose result is `beside`.
  PN_UNCAP,
  // `beside` has `count` int64 labels for each row. `to` gets the logits of those in this tile.
  PN_PICK,
  // `to` and `beside` have the `count` highest logits of each row so far, and their int64 classes,
  // as a heap. They start as -inf and the largest int64. `to` is float32, or float64 if `from` is.
  PN_HIGHEST,
  // `from` is one row. `to` gets `rows` int64 numbers, whose sum depends on every bit and its
  // place.
  PN_CHECKSUM
};

// The strides count elements. Only `from` may have a column stride other than 1.
typedef struct {
  void* data;
  int dtype;
  int64_t row_stride, column_stride;
} pn_matrix;

typedef struct {
  int step;
  int64_t rows, columns;
  pn_matrix from, to, beside;
  int64_t count, first_class;  // The second is that of the tile's first column.
  double cap;
} pn_tile_call;

// Threads belong to the caller: `run` calls task(state, i) once for each i below count, in any
// order and on any threads, and returns when all are done. Null means the calling thread alone.
typedef void (*pn_task)(void* state, int64_t index);
typedef void (*pn_parallel_for)(pn_task task, void* state, int64_t count);

// Each function that can fail returns null, or a message in static storage.
#define PN_OUT_OF_MEMORY "out of memory"

// The best instruction set of this CPU. Every lower one runs too, and gives the same bits.
PN_EXPORT int pn_cpu_best_isa(void);
PN_EXPORT const char* pn_cpu_isa_name(int isa);
// Several calls share their inputs, which are then fetched from memory only once.
PN_EXPORT const char* pn_cpu_run(const pn_call* calls, int count, int isa, pn_parallel_for run);
PN_EXPORT const char* pn_cpu_run_rows(const pn_rows_call* call, int isa, pn_parallel_for run);
PN_EXPORT void pn_cpu_run_tile(const pn_tile_call* call, pn_parallel_for run);

// In the CUDA library. The first checks the calls, which share their inputs, and does not touch the
// GPU. The second queues them on `stream`. Pointers are to memory of the current device, and the
// workspace must last until the work has run.
PN_EXPORT const char* pn_cuda_prepare(const pn_call* calls, int count, size_t* workspace_bytes);
PN_EXPORT const char* pn_cuda_run(const pn_call* calls, int count, void* workspace, void* stream);
PN_EXPORT const char* pn_cuda_prepare_rows(const pn_rows_call* call, size_t* workspace_bytes);
PN_EXPORT const char* pn_cuda_run_rows(const pn_rows_call* call, void* workspace, void* stream);
PN_EXPORT const char* pn_cuda_run_tile(const pn_tile_call* call, void* stream);

}  // extern "C"

inline bool keeps_classes(int op) { return kRowTraits[op] == RowTrait::kKeepsClasses; }
inline bool takes_many_labels(int op) { return kRowTraits[op] == RowTrait::kTakesManyLabels; }
inline bool takes_labels(int op, const pn_row_options& options) {
  return takes_many_labels(op) ||
         (kRowTraits[op] == RowTrait::kTakesTarget && !options.has_soft_labels);
}
