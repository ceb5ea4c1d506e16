// What a back end receives: flat buffers, and a list of steps that read and write them. Sizes and
// offsets are expressions over the symbols, in elements; a back end evaluates them when it binds
// and asks them no questions.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "hotloop/tensor.hpp"
#include "ir/dim.hpp"
#include "ir/graph.hpp"
#include "program/kernel.hpp"

namespace hotloop {

/// A back end starts every buffer at a multiple of this many bytes. The CPU is exempt for inputs.
inline constexpr size_t kBufferAlignment = 256;

struct Buffer {
  enum class Kind : uint8_t {
    Input,
    Output,
    Constant,
    Temporary,
    State,  ///< An input that steps also write. It stays in the caller's memory, on the device.
  };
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

/// How a MatMulStep's `b` holds ir::PackedWeights. All are dense constants, and `b` is in bytes.
struct Packing {
  int64_t bits;
  int64_t block;
  BufferId scales;
  std::optional<BufferId> zeros;
};

/// More weights for a MatMulStep's `a`, with the shape and the format of its `b`.
struct Twin {
  View b;
  std::optional<Packing> packing;
};

/// `a` is [batch..., rows, depth] and `b` is [batch..., columns, depth], with the dtypes of
/// ir::MatMul. Each has a stride of 1 along one of its last two axes, and batch strides may be 0.
/// Bytes, and a constant `b`, have that stride along the depth. The epilogue's outer axes are
/// batch..., rows, columns.
struct MatMulStep {
  ir::Shape batch;
  ir::Dim rows;
  ir::Dim columns;
  ir::Dim depth;
  View a;
  View b;
  Kernel epilogue;
  std::optional<Packing> packing = {};
  /// The reduction kernel that makes `a`, dense, for the step to run itself. The buffer of `a` then
  /// gives only the dtype. Such a step has constant weights and at most kMostPrologueRows rows.
  std::optional<Kernel> prologue = {};
  /// Only beside a prologue. The epilogue gets both products, as a gated layer needs them.
  std::optional<Twin> twin = {};
  bool exact = false;          ///< As in ir::MatMul.
  bool has_many_rows = false;  ///< Packed weights meet more than the target's `most_packed_rows`.
};

inline constexpr int64_t kMostPrologueRows = 4;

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

/// ir::Attention. The views are [batch..., rows, width] with a stride of 1 along the width, and
/// batch strides that may be 0. The float32 bias is [batch..., query rows, key rows] and the int64
/// ends are [batch..., query rows, 1], with any strides. The epilogue's outer axes are batch...,
/// query rows, width.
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
  std::optional<View> ends;
  Kernel epilogue;
  /// Pointwise kernels that run first, in any order. They make the queries and extend the cache.
  std::vector<Kernel> prologues = {};
};

/// ir::Prefix along the middle axis of dense [rows, length, width] buffers.
struct PrefixStep {
  ir::ScalarOp combine;
  ir::Dim rows;
  ir::Dim length;
  ir::Dim width;  ///< 1, unless the target has `wide_prefixes`.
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
  bool distinct;
  ir::Dim count;
  ir::Dim width;
  BufferId positions;
  BufferId updates;
  BufferId target;
};

/// ir::Suppress over dense buffers. A group is one class of one image.
struct SuppressStep {
  ir::Dim groups;
  ir::Dim classes;
  ir::Dim length;
  ir::Dim most;
  BufferId boxes;
  BufferId scores;
  BufferId overlap;
  std::optional<BufferId> least;
  BufferId target;
};

struct Step;

/// Runs `body` with the symbol `iteration` set to 0, 1, ... `trips - 1`. Only offsets and Index
/// instructions mention it, never sizes. State lives in buffers of two halves that take turns.
struct LoopStep {
  size_t iteration;
  ir::Dim trips;
  std::vector<Step> body;

  /// Makes the loop open: it repeats until an iteration leaves element kNextHalf of this Bool
  /// buffer false. Nothing mentions `iteration`, since the body ends by copying each state to the
  /// half that it reads. `trips` is 1, which is what estimates and trials go by.
  std::optional<BufferId> condition = {};
  static constexpr size_t kNextHalf = 1;
};

struct Step {
  std::variant<Kernel, MatMulStep, ConvStep, AttentionStep, PrefixStep, SortStep, ScatterStep,
               LoopStep, SuppressStep>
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

  /// A back end may bind once for all the values that these symbols can take.
  std::vector<ir::Bound> bounds;

  /// By a step's first origin: why its product of quantised operands is computed in floats.
  std::map<std::string, std::string> float_reasons;

  /// Whether `dim` mentions one of the bounded symbols.
  bool is_bounded(const ir::Dim& dim) const;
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

/// The type of the sums that an epilogue is given.
DType product_dtype(const Kernel& epilogue);

std::string str(const Program& program);

}  // namespace hotloop
