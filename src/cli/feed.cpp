#include "cli/feed.hpp"

#include <algorithm>
#include <array>
#include <string>

#include "base/fail.hpp"
#include "base/stopwatch.hpp"
#include "cli/size_search.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"
#include "hotloop/gpu.hpp"
#include "onnx/feed_lines.hpp"

namespace hotloop::cli {
namespace {

constexpr std::array<Guess, 7> kGuesses = {
    {{256, 256}, {256, 1}, {512, 1}, {224, 224}, {384, 384}, {32, 32}, {1024, 1}}};

std::string describe_feed(const NamedTensors& feed) {
  std::string text;
  for (const std::string& line : onnx::feed_lines(feed)) text += "\n  " + line;
  return text;
}

/// For a model that has refused every guess. It searches on if the options may be what is wrong.
std::string advice(const FreeAxes& axes, const std::vector<AxisSizes>& guesses,
                   const Attempt& attempt) {
  std::set<std::string> names = axes.guessed();
  const std::set<std::string> chosen = axes.chosen();
  names.insert(chosen.begin(), chosen.end());
  if (const auto sizes = chosen.empty() ? std::nullopt : search_sizes(guesses, names, attempt)) {
    return fmt::format("The model runs with {}", axes.options_for(*sizes, names));
  }
  const std::string files = "Give real inputs as NAME=FILE.npy";
  if (names.empty()) return files + ".";
  return fmt::format("{}, or put the model's sizes into {}", files,
                     axes.options_for(guesses[0], names));
}

}  // namespace

Session open_session(const Arguments& arguments) {
  const Status status("loading");
  return Session(arguments.model, arguments.options);
}

NamedTensors moved_to_gpu(const NamedTensors& feed, const Session& session,
                          const Arguments& arguments) {
  const bool has_gpu = arguments.options.device == "auto" ? available_devices().size() > 1
                                                          : session.device() != "cpu";
  if (!has_gpu) fail<InputError>("--resident needs a GPU; leave it out, or use --device cuda");
  const int ordinal = session.device() == "cpu" ? 0 : std::stoi(session.device().substr(5));
  NamedTensors moved;
  for (const auto& [name, tensor] : feed) {
    gpu::copy(moved.emplace_back(name, gpu::empty(tensor.dtype(), tensor.shape(), ordinal)).second,
              tensor);
  }
  return moved;
}

FirstCall first_call(Session& session, const InputMaker& maker) {
  const Status status("compiling");
  FirstCall call;
  std::string first_refusal;
  const Attempt attempt = [&](const AxisSizes& sizes) -> std::optional<Refusal> {
    call = {maker.make(sizes), 0, sizes};
    const auto refused = [&](const Error& error) {
      if (first_refusal.empty()) {
        first_refusal = error.what() + ("\nThe inputs were:" + describe_feed(call.feed));
        show_status("looking for sizes that the model takes");
      }
      return Refusal{error.what(), dynamic_cast<const SizeError*>(&error) != nullptr};
    };
    try {
      const Stopwatch watch;
      session.run(call.feed);
      call.seconds = watch.seconds();
      return std::nullopt;
    } catch (const InputError& error) {
      return refused(error);
    } catch (const ModelError& error) {
      return refused(error);
    }
  };
  const FreeAxes& axes = maker.axes();
  std::vector<AxisSizes> guesses;
  for (const Guess& guess : kGuesses) guesses.push_back(axes.sizes_for(guess));
  if (search_sizes(guesses, axes.guessed(), attempt)) return call;
  fail<InputError>("{}\n{}", first_refusal, advice(axes, guesses, attempt));
}

FirstCall call_with_made_up_inputs(Session& session, const Arguments& arguments) {
  const InputMaker maker(session, arguments);
  if (maker.axes().has_ranges()) {
    fail<InputError>("only `hotloop bench` takes a range of sizes; give one size");
  }
  return first_call(session, maker);
}

}  // namespace hotloop::cli
