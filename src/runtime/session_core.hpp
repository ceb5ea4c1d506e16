// All that a Session holds, and the one way that its calls reach an engine.
#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "hotloop/session.hpp"
#include "onnx/caches.hpp"
#include "runtime/batching/batcher.hpp"
#include "runtime/batching/request_queue.hpp"
#include "runtime/engine.hpp"
#include "runtime/fork_guard.hpp"
#include "runtime/profiler.hpp"
#include "runtime/small_calls.hpp"

namespace hotloop {

class Session::Core {
 public:
  Core(const onnx::Model& model, const Options& options);

  /// `Feed` is NamedTensors or NamedData. With no `results`, they go where the inputs are.
  template <class Feed>
  std::vector<runtime::Held> run(const Feed& feed, std::optional<Memory> results = {},
                                 runtime::Manner manner = {});

  NamedTensors run_tensors(const NamedTensors& feed, std::optional<Memory> results = {});
  /// On `engine`, or if that is null on the one that suits the call, which it then points to.
  std::vector<runtime::Held> run_on(runtime::Engine*& engine, const NamedData& feed, Memory results,
                                    const runtime::Manner& manner);

  /// Lets a program update a cache in place, if one of these outputs' buffers is its input too.
  runtime::Manner sharing(const NamedData& feed, const NamedTensors& buffers) const;

  /// Does other work on the device with the guards, and the errors, of a call.
  void guarded(const std::function<void()>& work);

  runtime::Engine& main_engine() { return engine_; }

  void run_into(const NamedTensors& feed, std::span<const Tensor> outputs);
  std::vector<NamedTensors> run_many(std::span<const NamedTensors> feeds);
  std::future<NamedTensors> submit(NamedTensors feed);
  void trim();

  const Options options;
  const onnx::Plan plan;
  const std::vector<TensorInfo> inputs;
  const std::vector<TensorInfo> overridable_inputs;
  const Metadata metadata;
  const std::vector<std::optional<onnx::CacheUse>> cache_uses;  ///< As `inputs`.
  Counters counters{};
  runtime::Profiler profiler;
  runtime::Batcher batcher{plan};
  std::atomic<const runtime::Engine*> latest_engine;
  std::atomic<double> first_call_seconds = 0;

 private:
  /// Does `work` as one call: guarded, traced, and tried again if memory runs out.
  template <class Work>
  auto call(const Work& work);

  template <class Feed>
  std::vector<runtime::Held> interpret(const Feed& feed, std::optional<Memory> results,
                                       runtime::Manner manner, runtime::Engine*& engine);

  runtime::Engine engine_;
  std::optional<runtime::SmallCalls> small_calls_;  ///< Only if "auto" has found a GPU.
  runtime::Entropy entropy_{plan};
  runtime::ForkGuard fork_guard_;

  struct Request {
    NamedTensors feed;
    std::promise<NamedTensors> results;

    static bool start() { return true; }
    void fail() { results.set_exception(std::current_exception()); }
  };

  void answer(std::span<Request> batch);

  runtime::RequestQueue<Request> requests_;
  std::mutex submitting_;

  /// Lives while there are requests. It is last, so the session waits for it before all else goes.
  std::future<void> server_;
};

}  // namespace hotloop
