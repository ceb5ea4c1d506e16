// What the emitters give the CUDA runtime: kernel source, and launches of it. Nothing under emit/
// calls the driver.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <functional>
#include "base/hash.hpp"
#include "cuda/driver/capabilities.hpp"
#include "cuda/emit/live_sizes.hpp"
#include "hotloop/options.hpp"
#include "program/program.hpp"

struct CUstream_st;

namespace hotloop::cuda {

struct Function;

/// A translation unit with one `extern "C" __global__` function, whose one parameter is a struct
/// called Arguments. It includes only the embedded headers, by bare name: "prelude.cuh".
struct Source {
  std::string name;  ///< Of the function.
  std::string text;
  Digest digest = hotloop::digest_of(text.data(), text.size());
};

/// A CUtensorMap, which the runtime encodes into a launch's arguments. Axes are listed fastest
/// first. A row of the box has 32, 64 or 128 bytes, and is in the swizzle of that size.
struct TensorMap {
  size_t argument_offset;
  DType dtype;  ///< float32 is rounded to TF32 on the way.
  uint64_t address;
  std::vector<uint64_t> sizes;
  std::vector<uint64_t> byte_strides;  ///< Of all axes but the first.

  /// A tiled map's box, or an im2col map's channels and pixels.
  std::vector<uint32_t> box;

  bool im2col = false;
  std::array<int, 2> lower_corner{};
  std::array<int, 2> upper_corner{};
  std::array<uint32_t, 2> pixel_strides{1, 1};
};

/// Every kernel calls `await_inputs()` before it touches memory that another kernel writes, so with
/// PDL any launch may start before any other has ended.
struct Launch {
  std::shared_ptr<const Source> source;
  std::array<uint32_t, 3> grid{1, 1, 1};
  uint32_t threads = 1;
  uint32_t cluster = 1;         ///< Blocks along x.
  bool is_cooperative = false;  ///< All its blocks must run at once.
  size_t shared_bytes = 0;
  std::vector<std::byte> arguments;
  std::vector<TensorMap> tensor_maps;
  std::shared_ptr<const Function> function;  ///< The loaded kernel. Jit::load sets it.

  /// If set, it puts a library's work on the stream, and of the rest only the name has a meaning.
  std::function<void(CUstream_st*)> library_call;

  const std::string& name() const { return source->name; }
};

/// Where things lie on the device, for one binding.
struct Addresses {
  std::span<const uint64_t> buffers;  ///< By BufferId.
  uint64_t workspace = 0;
  uint64_t fault = 0;  ///< The status word: a mapped int that a bad index sets to 1.
  LiveSizes* live_sizes = nullptr;
  uint64_t live_table = 0;
};

using Symbols = std::span<const int64_t>;

inline constexpr size_t kFirstLastingVariant = 100;

/// What any kernel takes to start and to drain, on an H100, beyond StepKernels::cycles.
inline constexpr double kLaunchCycles = 3000;

/// The kernels of one step. Safe to use from several threads at once.
class StepKernels {
 public:
  virtual ~StepKernels() = default;

  /// A loop's own kernel may decline some sizes. It then has no launches, and the body is repeated.
  virtual bool takes(Symbols /*symbols*/) const { return true; }
  virtual bool takes_all_sizes() const { return true; }

  /// How many ways there are to run the step at these sizes. Variant 0 is the best guess. A
  /// library may have none.
  virtual size_t variants(Symbols /*symbols*/) const { return 1; }

  /// Another number for a variant at these sizes, which names the same kernel at all sizes.
  virtual size_t lasting_variant(Symbols /*symbols*/, size_t /*variant*/) const { return 0; }

  /// A rough time, in cycles. It is infinite for a lasting variant that cannot run at these sizes,
  /// and 0 for a step whose only lasting variant is 0.
  virtual double cycles(Symbols /*symbols*/, size_t /*variant*/) const { return 0; }

  /// Whether launches that were made with the bounded sizes at their bounds are right for any
  /// smaller sizes, so long as no extent of the step's domain is larger there.
  virtual bool serves_smaller_sizes() const { return false; }

  /// Uninitialised scratch memory that the launches need.
  virtual size_t workspace_bytes(Symbols /*symbols*/, size_t /*variant*/) const { return 0; }

  /// They run in order. An empty domain gives none.
  virtual std::vector<Launch> launches(Symbols symbols, size_t variant,
                                       const Addresses& addresses) const = 0;
};

struct EmitContext {
  const Program& program;
  Capabilities device;
  Precision precision;
  double width = 1;  ///< As width_of gives it.
};

/// Null for a loop that has no kernel of its own: the runtime then repeats its body's steps. The
/// result refers to `step` and to the program, which must outlive it.
std::unique_ptr<StepKernels> emit(const Step& step, const EmitContext& context);

}  // namespace hotloop::cuda
