// What a back end receives: flat buffers, and a list of steps that read and write them. Sizes and
// offsets are expressions over the symbols, in elements; a back end evaluates them when it binds
// and asks them no questions.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "hotloop/tensor.hpp"
#include "ir/dim.hpp"
#include "program/kernel.hpp"

namespace hotloop {

/// A back end starts every buffer at a multiple of this many bytes. The CPU is exempt for inputs.
inline constexpr size_t kBufferAlignment = 256;

struct Buffer {
  enum class Kind : uint8_t { Input, Output, Constant, Temporary };
  Kind kind;
  DType dtype;
  ir::Dim count;
  Tensor contents;  ///< Of a constant.
};

/// A strided tensor inside a buffer.
struct View {
  BufferId buffer;
  ir::Dim offset;
  ir::Shape strides;

  /// If not 0, each row along the last axis goes on with zeros up to this many elements.
  int64_t padded_row = 0;
};

/// `a` is [batch..., rows, depth] and `b` is [batch..., columns, depth], both of one float dtype.
/// Each has a stride of 1 along one of its last two axes, and batch strides may be 0. A constant
/// `b` has that stride along the depth. The epilogue's outer axes are batch..., rows, columns.
struct MatMulStep {
  ir::Shape batch;
  ir::Dim rows;
  ir::Dim columns;
  ir::Dim depth;
  View a;
  View b;
  Kernel epilogue;
};

/// `image` is [batch, height, width, channels] and `weights` is [filters, taps, taps, channels of a
/// group], each with a stride of 1 along its last axis. The epilogue's two outer axes are the
/// output pixels (batch, height and width flattened) and the filters.
struct ConvStep {
  ir::Dim batch;
  std::array<ir::Dim, 2> input_size;
  std::array<ir::Dim, 2> output_size;
  std::array<ir::Dim, 2> pads;  ///< Before each axis.
  std::array<int64_t, 2> taps;
  std::array<int64_t, 2> strides;
  std::array<int64_t, 2> dilations;
  int64_t channels;  ///< Of all groups, as are the filters.
  int64_t filters;
  int64_t groups;
  View image;
  View weights;
  Kernel epilogue;
};

/// ir::Attention. The views are [batch..., rows, width] with a stride of 1 along the width, except
/// for the float32 bias, which is [batch..., query rows, key rows] with any strides. The epilogue's
/// outer axes are batch..., query rows, width.
struct AttentionStep {
  ir::Shape batch;
  ir::Dim query_rows;
  ir::Dim key_rows;
  int64_t width;
  double scale;
  View queries;
  View keys;
  View values;
  std::optional<View> bias;
  Kernel epilogue;
};

/// ir::Prefix over dense [rows, length] buffers.
struct PrefixStep {
  ir::ScalarOp combine;
  ir::Dim rows;
  ir::Dim length;
  BufferId source;
  BufferId target;
};

/// ir::ArgSort over dense [rows, length] buffers.
struct SortStep {
  bool descending;
  ir::Dim rows;
  ir::Dim length;
  BufferId source;
  BufferId target;
};

/// ir::Scatter, in place: an earlier step has copied the base to `target`.
struct ScatterStep {
  std::optional<ir::ScalarOp> combine;
  ir::Dim count;
  BufferId positions;
  BufferId updates;
  BufferId target;
};

struct Step;

/// Runs `body` with the symbol `iteration` set to 0, 1, ... `trips - 1`. Only offsets and Index
/// instructions mention it, never sizes. State lives in buffers of two halves that take turns.
struct LoopStep {
  size_t iteration;
  ir::Dim trips;
  std::vector<Step> body;
};

struct Step {
  std::variant<Kernel, MatMulStep, ConvStep, AttentionStep, PrefixStep, SortStep, ScatterStep,
               LoopStep>
      work;
  std::vector<std::string> origins;  ///< The ONNX nodes that it came from.
};

/// A dense input or output.
struct Port {
  BufferId buffer;
  ir::Shape shape;
};

struct Program {
  std::vector<Buffer> buffers;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Step> steps;

  /// Whether some offset or domain needs more than 31 bits.
  bool wide_indices = false;
};

/// Every step of the program in order, each loop followed by its body.
std::vector<const Step*> all_steps(const Program& program);

/// The buffers that a step touches, each listed once. A loop's are those of its whole body.
struct Accesses {
  std::vector<BufferId> reads;
  std::vector<BufferId> writes;
};

Accesses accesses_of(const Step& step);

/// How many steps can run side by side, on average: their number over that of the longest chain
/// in which each reads what the one before wrote. A loop's body counts once.
double width_of(const Program& program);

/// The step's fused code: the kernel itself, or an epilogue. Null for the other steps.
const Kernel* kernel_of(const Step& step);
Kernel* kernel_of(Step& step);

std::string str(const Program& program);

}  // namespace hotloop
