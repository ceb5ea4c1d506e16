// Writes the `Problem` struct through which a hand-written matrix kernel learns its sizes, finds
// its operands and reaches its generated epilogue.
#pragma once

#include <fmt/core.h>

#include "cuda/emit/code.hpp"

namespace hotloop::cuda {

/// The kernel counts `gap` more rows after each `line` of the epilogue's, and they give no result.
struct RowGaps {
  ir::Dim line = 1;
  ir::Dim lines = 0;
  int gap = 0;
};

class ProblemWriter {
 public:
  /// The epilogue's last two axes are the rows and the columns. With `has_maps`, the arguments
  /// start with the tensor maps `a` and `b`.
  ProblemWriter(const Program& program, DType element, const Kernel& epilogue,
                bool has_maps = false, RowGaps gaps = {});

  template <class T>
  void constant(std::string_view name, T value) {
    code.line(fmt::format("static constexpr auto {} = {};", name, value));
  }

  /// A method whose result is `value`, in which axis `n` is the parameter `i<n>`.
  void size(std::string_view name, const ir::Dim& value, size_t parameters = 0);

  /// `using name = dtype`.
  void type(std::string_view name, DType dtype);

  /// `name(batch)`, the address of that batch's matrix.
  void operand(std::string_view name, const View& view, const ir::Shape& batch);

  /// `locate(number)` and `tiles()`, for tiles of this size with the columns running fastest.
  void tiles(const ir::Shape& batch, int tile_rows, const ir::Dim& tile_columns);

  /// Ends the struct, and adds a kernel whose body is `statement`, which may use `problem`.
  Generated finish(const std::string& name, int threads, int blocks, std::string_view statement,
                   std::string_view header);

  Code code;

 private:
  /// A load of the epilogue that kernels start before they have the sums.
  struct EarlyLoad {
    size_t position;
    bool follows_row;
    /// If not 0, it stays in this many words until it is used. Taking it apart would wait for it.
    size_t words;
  };

  ir::Dim rows() const;
  void write_epilogue();
  void write_loads(std::span<const EarlyLoad> loads, const ir::Shape& axes, int lanes);
  void write_finish(std::span<const EarlyLoad> loads, const ir::Shape& axes, int lanes);
  void open_method(std::string_view result, std::string_view name,
                   std::string_view more_parameters);

  const Program& program_;
  const Kernel& epilogue_;
  RowGaps gaps_;
};

/// Whether products of `element` do without tensor cores, which lack the type or would round it.
bool multiplies_plainly(DType element, const EmitContext& context);

}  // namespace hotloop::cuda
