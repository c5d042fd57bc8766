// pn_logits, the one operator that a graph has for every function of logits.
//
// Its inputs are the two operands and the labels, with a stand-in for any that the function lacks.
// No function has all three, so a row mask takes the labels' place, or else the second operand's.
// Its result keeps the class axis. Its second output holds the rows' summaries for the backward
// pass. Its one attribute is a list of integers, which a later release may lengthen.
//
// In dynamic mode Paddle loses a second derivative if the backward pass reads an output. So
// pn_dynamic_logits puts the summaries into an input. It also takes rows that are split across
// ranks, after pn_row_parts has run their rounds. Neither is part of the saved format.
#pragma once

#include "paddle/rows.h"

namespace pn {
namespace {

class Logits {
 public:
  static void register_with_paddle() {
    const Names inputs = {"X", "Y", "Label"}, gradients = each(Grad, {"X", "Y"});
    const Names saved = joined(inputs, {"Summary", Grad("Out")});
    Names attributes = {"options: std::vector<int64_t>"};
    const auto define = [&](const char* name, int order, Names from, Names to,
                            paddle::KernelFunc kernel) {
      return OpMetaInfoBuilder(name, order)
          .Inputs(std::move(from))
          .Outputs(std::move(to))
          .Attrs(Names(attributes))
          .SetKernelFn(kernel);
    };
    define("pn_logits", 0, inputs, {"Out", "Summary"}, on_its_device<forward_in_graph>)
        .SetInferShapeFn(infer_shape)
        .SetInferDtypeFn(infer_dtype);
    define("pn_logits", 1, saved, gradients, on_its_device<backward>);

    attributes.push_back("split: std::vector<int64_t>");
    define("pn_row_parts", 0, joined(inputs, {"Summary", "Incoming", "Gathered"}), {"Parts"},
           on_its_device<parts>);
    const char* const dynamic = "pn_dynamic_logits";
    define(dynamic, 0, joined(inputs, {"Summary"}), {"Out"}, on_its_device<forward>);
    define(dynamic, 1, saved, gradients, on_its_device<backward>);
    define(dynamic, 2, joined(joined(inputs, {Grad("Out")}), each(Grad, gradients)),
           joined(each(New, gradients), {Grad(Grad("Out"))}), on_its_device<double_backward>);
  }

 private:
  enum Input { kX, kY, kLabel, kSummary, kIncoming, kGathered };
  enum Split { kRanks, kFirstClass, kAllClasses, kRound, kStep };  // or none, for whole rows
  enum Step { kRoundOfValue, kRoundOfGradient, kJoin, kGradient, kUnroundedGradient };
  // The attribute starts with these, and goes on with the words of pn_request.
  enum Header { kWantsX, kWantsY, kFunction, kAxis, kResultBits, kHeaderLength };
  using Options = std::vector<int64_t>;

  // Inference may not throw, so it makes do with anything. The kernel then refuses it.
  static bool are_known(const Options& o) {
    return o.size() >= kHeaderLength && o[kFunction] >= 0 && o[kFunction] < PN_ROW_OP_COUNT &&
           (o.size() - kHeaderLength) * sizeof(int64_t) <= sizeof(pn_row_options);
  }
  static RowRequest decoded(const Options& o, DataType operand) {
    if (!are_known(o)) return {PN_OP_log_softmax, -1, true, operand};
    const DataType result = o[kResultBits] == 64   ? DataType::FLOAT64
                            : o[kResultBits] == 32 ? DataType::FLOAT32
                                                   : operand;
    RowRequest request = {int(o[kFunction]), int(o[kAxis]), true, result};
    // The options that an earlier release did not have keep their defaults.
    memcpy(static_cast<void*>(&request.options), o.data() + kHeaderLength,
           (o.size() - kHeaderLength) * sizeof(int64_t));
    return request;
  }

  static Options split_of(Context* context) {
    return context->Attrs().size() > 1 ? context->AttrAt<Options>(1) : Options();
  }
  static RowLaunch launch_of(Context* context) {
    const auto options = context->AttrAt<Options>(0);
    if (!are_known(options)) {
      PN_THROW(Unimplemented, "This model was saved by a later release of paddle_numerics.");
    }
    const Tensor& x = context->InputAt(kX);
    RowRequest request = decoded(options, x.dtype());
    if (const Options split = split_of(context); !split.empty()) {
      request.split.ranks = int(split[kRanks]), request.split.round = int(split[kRound]);
      request.split.first_class = split[kFirstClass],
      request.split.all_classes = split[kAllClasses];
      request.split.only_joins = split[kStep] == kJoin;
    }
    return {request,
            place_to_run(*context->AllMutableInput()),
            x,
            request.operand_count() == 2 ? context->InputAt(kY) : x,
            context->InputAt(kLabel),
            context->InputAt(request.has_labels() ? kY : kLabel)};
  }
  static std::array<bool, 2> wanted(Context* context) {
    const auto options = context->AttrAt<Options>(0);
    return {options[kWantsX] != 0, options[kWantsY] != 0};
  }

  // An empty tensor asks for room for the summaries.
  static const Tensor& summaries_of(Context* context, const RowLaunch& launch) {
    const Tensor& given = context->InputAt(kSummary);
    if (given.dims() == phi::DDim{0}) dense(given).ShareDataWith(dense(launch.new_summaries()));
    return given;
  }

  static void forward(Context* context) {
    RowLaunch launch = launch_of(context);
    set_output(context, 0, launch.value(summaries_of(context, launch)));
  }

  // One step for split rows. The gradient is that of the first operand that wants one.
  static void parts(Context* context) {
    RowLaunch launch = launch_of(context);
    const int64_t step = split_of(context)[kStep];
    const Tensor &summaries = summaries_of(context, launch), &g = context->InputAt(kIncoming);
    if (step >= kGradient) {
      launch.rounds_gradients = step == kGradient;
      const bool is_second = !wanted(context)[0];
      return set_output(context, 0,
                        launch.gradients(g, {!is_second, is_second}, summaries)[is_second]);
    }
    const Tensor& gathered = context->InputAt(kGathered);
    set_output(context, 0,
               launch.parts(summaries, gathered, step == kRoundOfGradient ? &g : nullptr));
  }

  static void forward_in_graph(Context* context) {
    RowLaunch launch = launch_of(context);
    const Tensor summaries = launch.new_summaries();
    set_output(context, 0, launch.value(summaries));
    set_output(context, 1, summaries);
  }

  static void backward(Context* context) {
    require_inputs(context, 5);
    const auto results = launch_of(context).gradients(context->InputAt(kIncoming), wanted(context),
                                                      context->InputAt(kSummary));
    for (int i = 0; i < 2; ++i) set_output(context, i, results[i]);
  }

  static void double_backward(Context* context) {
    require_inputs(context, 6);
    const auto results = launch_of(context).second_order(
        context->InputAt(3), wanted(context), {context->InputAt(4), context->InputAt(5)});
    for (int i = 0; i < 3; ++i) set_output(context, i, results[i]);
  }

  static Shapes infer_shape(const Shapes& inputs, const std::vector<Shapes>&,
                            const Attributes& attributes) {
    const RowRequest request = decoded(paddle::any_cast<Options>(attributes[0]), DataType::FLOAT32);
    const Shape full =
        request.operand_count() == 2 ? broadcast(inputs[kX], inputs[kY]) : inputs[kX];
    return {request.result_shape(full, inputs[kLabel], true), {1}};
  }

  static DataTypes infer_dtype(const DataTypes& inputs, const std::vector<DataTypes>&,
                               const Attributes& attributes) {
    return {decoded(paddle::any_cast<Options>(attributes[0]), inputs[kX]).result_dtype,
            DataType::FLOAT64};
  }
};

}  // namespace
}  // namespace pn
