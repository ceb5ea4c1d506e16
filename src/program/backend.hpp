// The interface between the runtime and a device.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>
#include <future>
#include <memory>
#include <span>
#include <vector>

#include "hotloop/error.hpp"
#include "hotloop/options.hpp"
#include "hotloop/tensor.hpp"
#include "ir/target.hpp"
#include "program/costs.hpp"
#include "program/program.hpp"

namespace hotloop {

/// The live form of Stats, shared by a session and its back end.
struct Counters {
  std::atomic<int64_t> compiles;
  std::atomic<int64_t> binds;
  std::atomic<int64_t> kernels;
  std::atomic<int64_t> graph_launches;
  std::atomic<int64_t> host_waits;
  std::atomic<int64_t> allocations;
  std::atomic<int64_t> bytes_in;
  std::atomic<int64_t> bytes_out;
  std::atomic<int64_t> kernel_compiles;
};

/// A device has refused memory, which it may have once the caches are dropped.
struct OutOfMemory : DeviceError {
  using DeviceError::DeviceError;
};

/// The programs that one call of a model has left running on the device. Destroying it waits for
/// them too, but reports nothing.
class Backlog {
 public:
  virtual ~Backlog() = default;

  /// Raises the errors that `run` would have.
  virtual void wait() = 0;
};

struct Call {
  std::span<const int64_t> symbols;  ///< They satisfy the program's guards.
  std::span<const Tensor> inputs;    ///< On the host, or on this back end's device.

  /// Where each output should land; empty means all on the host. The CPU ignores it.
  std::span<const Memory> placement;

  Timing* timing = nullptr;  ///< If set, each phase is waited for and its time added here.
  bool tune = false;         ///< Race the candidate kernels first.
  const Progress* progress = nullptr;  ///< Of that race.
  /// The inputs that later calls will find at the same device address, so need not be copied.
  std::span<const size_t> lasting_inputs = {};

  /// If it points to a backlog, `run` works after that. Unless it leaves one there, all is
  /// complete.
  std::unique_ptr<Backlog>* backlog = nullptr;
  bool may_defer = false;  ///< Whether `run` may leave one, and its results unfinished.
};

/// A compiled program. Safe to run from several threads at once.
class Executable {
 public:
  virtual ~Executable() = default;

  /// The results belong to the caller, and may outlive the back end.
  virtual std::vector<Tensor> run(const Call& call) = 0;

  /// Writes the results into `outputs`, which have their sizes and the call's placement. Returns
  /// false, having done nothing, if the back end makes its own.
  virtual bool run_into(const Call& /*call*/, std::span<const Tensor> /*outputs*/) { return false; }

  /// The work of each step at these sizes, with no times.
  virtual ProgramCost work(std::span<const int64_t> /*symbols*/) const { return {}; }

  /// The same, with the steps of such a call timed one by one.
  virtual ProgramCost measure(const Call& call) { return work(call.symbols); }
};

/// Equal runs of bytes at two strides, from one tensor to another.
struct StridedCopy {
  struct Side {
    Tensor tensor;
    size_t offset;
    size_t pitch;
  };
  Side to;
  Side from;
  size_t run_bytes;
  size_t runs;

  /// If both sides are there.
  void do_on_host() const {
    for (size_t run = 0; run < runs && run_bytes > 0; ++run) {
      std::memcpy(static_cast<char*>(to.tensor.data()) + to.offset + run * to.pitch,
                  static_cast<const char*>(from.tensor.data()) + from.offset + run * from.pitch,
                  run_bytes);
    }
  }
};

/// One session's use of one device. It must outlive its executables.
class Backend {
 public:
  virtual ~Backend() = default;
  virtual const Target& target() const = 0;
  virtual std::unique_ptr<Executable> compile(Program program) = 0;

  /// Makes the device ready on another thread, if it is not. Whoever needs it waits for that, or
  /// does it, so the result need only be kept for as long as there is other work.
  virtual std::future<void> wake() { return {}; }

  /// `tensor` in host memory, which is itself if it is there already.
  virtual Tensor to_host(const Tensor& tensor) = 0;

  /// A tensor of zeros in the device's own memory.
  virtual Tensor zeros(DType dtype, std::vector<int64_t> shape) = 0;

  /// Each tensor is on the host or on this device. The copies are complete when it returns.
  virtual void copy(std::span<const StridedCopy> copies) = 0;

  /// Frees the working memory that no call is using.
  virtual void trim() {}
};

}  // namespace hotloop
