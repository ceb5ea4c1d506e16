#include "cuda/library/library_step.hpp"

#include <algorithm>
#include "cuda/driver/memory.hpp"
#include "cuda/emit/emitters.hpp"
#include "cuda/library/problems.hpp"
#include "program/symbol_use.hpp"

namespace hotloop::cuda {
namespace {

std::pair<const View&, const View&> operands_of(const MatMulStep& step) { return {step.a, step.b}; }
std::pair<const View&, const View&> operands_of(const ConvStep& step) {
  return {step.image, step.weights};
}

template <class Product>
class LibraryVariants final : public StepKernels {
 public:
  LibraryVariants(const Step& step, const EmitContext& context, Libraries& libraries)
      : product_(std::get<Product>(step.work)), context_(context), libraries_(libraries) {}

  size_t variants(Symbols symbols) const override { return plans_at(symbols).plans.size(); }

  size_t workspace_bytes(Symbols symbols, size_t variant) const override {
    const Plans found = plans_at(symbols);
    return found.product_bytes + found.plans.at(variant).workspace_bytes;
  }

  std::vector<Launch> launches(Symbols symbols, size_t variant,
                               const Addresses& addresses) const override {
    const auto address_of = [&](const View& view) {
      const size_t element = size_of(context_.program.buffers[view.buffer].dtype);
      return addresses.buffers[view.buffer] + view.offset.evaluate({symbols}) * element;
    };
    const auto [plans, fused, product_bytes] = plans_at(symbols);
    const auto [left, right] = operands_of(product_);
    const Operands operands{.left = address_of(left),
                            .right = address_of(right),
                            .bias = fused && fused->bias ? address_of(*fused->bias) : 0,
                            .result = fused ? address_of(fused->result) : addresses.workspace,
                            .workspace = addresses.workspace + product_bytes};
    const LibraryPlan& plan = plans.at(variant);
    const auto call = [run = plan.run, operands](CUstream stream) { run(operands, stream); };
    std::vector launches = {
        Launch{.source = std::make_shared<Source>(Source{plan.name}), .library_call = call}};
    if (fused) return launches;

    std::call_once(emitted_, [&] {
      epilogue_ = emit_epilogue_from_workspace(product_.epilogue, 1, context_);
    });
    std::ranges::copy(epilogue_->launches(symbols, 0, addresses), std::back_inserter(launches));
    return launches;
  }

 private:
  struct Plans {
    std::vector<LibraryPlan> plans;
    std::optional<SimpleEpilogue> fused;
    size_t product_bytes = 0;  ///< Of the workspace, if the epilogue is not fused.
  };

  std::vector<LibraryPlan> plans_to(const Destination& destination,
                                    const ir::Bindings& sizes) const {
    const DType dtype = context_.program.buffers[operands_of(product_).first.buffer].dtype;
    const auto problem = problem_of(product_, dtype, context_.precision, destination, sizes);
    return problem ? libraries_.plans_for(*problem) : std::vector<LibraryPlan>();
  }

  Plans plans_at(Symbols symbols) const {
    const ir::Bindings sizes{symbols};
    const auto is_aligned = [&](const View& view) { return view.offset.evaluate(sizes) % 4 == 0; };
    if (auto simple = as_simple(product_.epilogue);
        simple && is_aligned(simple->result) && (!simple->bias || is_aligned(*simple->bias))) {
      auto plans = plans_to(
          {ir::evaluate(simple->result.strides, sizes), {simple->bias.has_value(), simple->relu}},
          sizes);
      if (!plans.empty()) return {std::move(plans), std::move(simple)};
    }
    const ir::Shape& shape = product_.epilogue.outer;
    return {plans_to({ir::evaluate(ir::dense_strides(shape), sizes)}, sizes), std::nullopt,
            align_buffer(ir::count_of(shape).evaluate(sizes) * sizeof(float))};
  }

  const Product& product_;
  EmitContext context_;
  Libraries& libraries_;
  mutable std::once_flag emitted_;
  mutable std::unique_ptr<StepKernels> epilogue_;
};

}  // namespace

std::unique_ptr<StepKernels> library_variants(const Step& step, const EmitContext& context,
                                              Libraries& libraries) {
  if (uses_bounded_sizes(step, context.program)) return nullptr;
  if (const auto* product = std::get_if<MatMulStep>(&step.work)) {
    if (product->packing || product->prologue || product->exact) return nullptr;
    return std::make_unique<LibraryVariants<MatMulStep>>(step, context, libraries);
  }
  if (std::holds_alternative<ConvStep>(step.work)) {
    return std::make_unique<LibraryVariants<ConvStep>>(step, context, libraries);
  }
  return nullptr;
}

}  // namespace hotloop::cuda
