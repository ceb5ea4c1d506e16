// A test only builds a graph. The fixture lowers it for a back end, runs it at several sizes, and
// compares the results with the plain evaluator's.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ir/build.hpp"
#include "ir/symbols.hpp"
#include "program/backend.hpp"
#include "tests/support/tensors.hpp"

namespace hotloop::test {

/// The values of a graph's symbolic sizes.
using Sizes = std::vector<int64_t>;

/// What a test builds its graph from.
class Leaves {
 public:
  explicit Leaves(const Sizes& hints);

  const ir::Dim& size(size_t index) const { return sizes_.at(index); }
  ir::Dim iteration(const ir::Dim& trips) { return table_.iteration(trips); }

  /// Random in each run. Floats lie in [-1, 1], and integers in [-9, 9] or [0, 9].
  ir::Value input(const ir::Shape& shape, DType dtype = DType::Float32);
  ir::Value input(const ir::Shape& shape, DType dtype, Range range);
  ir::Value input(const Tensor& fixed);

  /// About one in `rarity` of the elements of float32 inputs is an infinity, NaN or a zero.
  void sprinkle_edge_values(int64_t rarity) { edge_rarity_ = rarity; }

  /// A random constant, scaled so that a sum over all axes but the first stays near 1.
  ir::Value weights(const Sizes& shape, DType dtype = DType::Float32);

  const std::vector<ir::Type>& input_types() const { return types_; }
  std::vector<int64_t> symbols_for(const Sizes& sizes) const;
  bool admits(const Sizes& sizes) const { return table_.admits(symbols_for(sizes)); }
  std::vector<Tensor> make_inputs(const Sizes& sizes);

 private:
  ir::SymbolTable table_;
  ir::Shape sizes_;
  std::vector<ir::Type> types_;
  std::vector<std::function<Tensor(Sizes)>> makers_;
  Random random_{1};
  int64_t edge_rarity_ = 0;
};

struct Device {
  std::string name;
  Options options;
};

void PrintTo(const Device& device, std::ostream* stream);

/// The CPU on one thread and on three, and the GPU in each precision.
std::vector<Device> all_devices();

class EveryBackend : public testing::TestWithParam<Device> {
 protected:
  using Build = std::function<ir::Values(Leaves&)>;

  /// Skips the test if its device is absent, unless HOTLOOP_REQUIRE_GPU is set.
  void SetUp() override;

  /// A program is run at each later size that its guards admit, and otherwise built again. See
  /// `agree` for `least_scale`.
  void check(const Build& build, const std::vector<Sizes>& sizes = {{}}, double least_scale = 0);

  Backend& backend() { return *backend_; }
  const Counters& counters() const { return counters_; }

 private:
  double tolerance(const ir::Graph& graph, DType result) const;

  Counters counters_;
  std::unique_ptr<Backend> backend_;
};

/// Declares a suite whose TEST_Ps run on every device.
#define HOTLOOP_BACKEND_SUITE(Suite)                                                   \
  using Suite = ::hotloop::test::EveryBackend;                                         \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(::hotloop::test::all_devices()), \
                           testing::PrintToStringParamName())

}  // namespace hotloop::test
