// The `hotloop` command: its options, and its exit codes.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <exception>
#include <string>

#include "cli/commands.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"
#include "hotloop/error.hpp"

namespace hotloop::cli {
namespace {

constexpr int kUsageError = 2;

int exit_code(const std::exception& error) {
  if (dynamic_cast<const ModelError*>(&error) != nullptr) return 3;
  if (dynamic_cast<const UnsupportedError*>(&error) != nullptr) return 4;
  if (dynamic_cast<const InputError*>(&error) != nullptr) return 5;
  if (dynamic_cast<const DeviceError*>(&error) != nullptr) return 6;
  if (dynamic_cast<const Mismatch*>(&error) != nullptr) return 7;
  return 1;
}

void add_session_options(CLI::App& command, Arguments& arguments) {
  command.add_option("--device", arguments.options.device, "auto (default), cpu, cuda or cuda:N");
  const auto set_precision = [&arguments](const std::string& precision) {
    if (precision == "fp32") arguments.options.precision = Precision::FP32;
    if (precision == "fp16") arguments.options.precision = Precision::FP16;
  };
  command.add_option_function<std::string>("--precision", set_precision, "On a GPU; default tf32")
      ->check(CLI::IsMember({"tf32", "fp32", "fp16"}));
  command.add_option("--threads", arguments.options.threads, "Host threads; 0 picks a number");
}

/// Adds a subcommand that loads a model and feeds it.
CLI::App& add_command(CLI::App& app, const char* name, const char* summary, Arguments& arguments,
                      void (*action)(const Arguments&)) {
  CLI::App& command = *app.add_subcommand(name, summary);
  command.callback([&arguments, action] { action(arguments); });
  command.add_option("model", arguments.model, "An ONNX file")->required();
  command.add_option("inputs", arguments.inputs,
                     "NAME=FILE, or FILE in the model's order; .npy, .npz or .pb");
  add_session_options(command, arguments);
  return command;
}

void add_size_options(CLI::App& command, Arguments& arguments) {
  command.add_option("--shape", arguments.shapes, "Of a made-up input: NAME=1x3x736x1280")
      ->allow_extra_args(false);
  command.add_option("--dim", arguments.dims, "The size of a named axis: batch=8")
      ->allow_extra_args(false);
}

/// The common flags of onnxruntime_perf_test, so that its command lines carry over.
void add_perf_test_options(CLI::App& command, Arguments& arguments) {
  command.option_defaults()->group("As in onnxruntime_perf_test");
  command.add_option("-e", arguments.options.device, "Like --device");
  command.add_option("-x", arguments.options.threads, "Like --threads");
  command.add_option("-t", arguments.seconds, "Like --seconds")->check(CLI::Range(0.0, 3600.0));
  command.add_option("-r", arguments.calls, "Time this many calls")
      ->check(CLI::Range(1, 1'000'000'000));
  const auto set_mode = [&arguments](const std::string& mode) {
    if (mode == "duration") arguments.calls = 0;
    if (mode == "times" && arguments.calls == 0) arguments.calls = 1000;
  };
  // Callbacks run in the order of these lines, so -m sees -r, and -f adds to --dim.
  command.add_option_function<std::string>("-m", set_mode, "Whether -t or -r counts")
      ->check(CLI::IsMember({"duration", "times"}));
  const auto add_dims = [&arguments](const std::vector<std::string>& dims) {
    for (std::string dim : dims) {
      if (const size_t colon = dim.rfind(':'); colon != std::string::npos) dim[colon] = '=';
      arguments.dims.push_back(dim);
    }
  };
  command.add_option_function<std::vector<std::string>>("-f", add_dims, "Like --dim: batch:8")
      ->allow_extra_args(false);
  command.add_option("-c,--callers", arguments.callers, "Threads that call at once")
      ->check(CLI::Range(1, 1024));
  command.add_option("-S", arguments.seed, "The seed of made-up inputs");
  command.add_option("-p", arguments.trace, "Write a trace of the warm calls to this file");
  command.add_flag("-I,-s")->description("Make inputs up, and show statistics: both always hold");
}

void add_timing_options(CLI::App& command, Arguments& arguments) {
  add_size_options(command, arguments);
  command.add_option("--seconds", arguments.seconds, "Spent on warm calls; default 1")
      ->check(CLI::Range(0.0, 3600.0));
  command.add_flag("--resident", arguments.resident, "Keep inputs and outputs in GPU memory");
  command
      .add_option("--prompt", arguments.prompt_tokens, "Tokens in a decoder's prompt; default 64")
      ->check(CLI::Range(1, 1 << 20));
  command.add_option("--tokens", arguments.new_tokens, "Tokens that follow it; default 64")
      ->check(CLI::Range(1, 1 << 14));
  command.add_flag("--json", arguments.json, "Print the report as JSON");
}

void add_run(CLI::App& app, Arguments& arguments) {
  add_command(app, "run", "Run a model on files", arguments, run)
      .footer(
          "Examples:\n  hotloop run model.onnx image.npy -o scores.npy\n"
          "  hotloop run model.onnx ids=ids.npy mask=mask.pb -o results.npz")
      ->add_option("-o,--output", arguments.output, "FILE.npy, FILE.npz or a folder");
}

void add_bench(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      add_command(app, "bench", "Time a model; inputs not given are made up", arguments, bench);
  add_timing_options(command, arguments);
  command.add_option("--sweep", arguments.sweep, "Several sizes of a named axis: batch=1,8,32");
  command.add_option("--compare", arguments.rival, "Time another device too, such as cpu");
  command.add_flag("--latencies", arguments.latencies, "List every call's time")->needs("--json");
  add_perf_test_options(command, arguments);
  command.footer(
      "Examples:\n  hotloop bench model.onnx\n"
      "  hotloop bench model.onnx --dim batch=8 --precision fp16\n"
      "  hotloop bench model.onnx --dim length=16:512  # another size for each call\n"
      "  hotloop bench model.onnx --sweep batch=1,8,32 --compare cpu");
}

void add_explain(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      add_command(app, "explain", "Say where the time of a call goes", arguments, explain);
  add_timing_options(command, arguments);
  command.add_option("--html", arguments.output, "Write the report as a page too");
  command.footer("Example:\n  hotloop explain model.onnx --html report.html");
}

void add_profile(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      add_command(app, "profile", "Write a trace that Perfetto opens", arguments, profile);
  add_size_options(command, arguments);
  command.add_option("-o,--output", arguments.output, "The file; default trace.json");
  command.add_option("--calls", arguments.calls, "Counting the first; default 100")
      ->check(CLI::Range(1, 1'000'000'000));
  command.add_flag("--kernels", arguments.traces_kernels, "Time each kernel, one at a time");
  command.footer("Example:\n  hotloop profile model.onnx --kernels -o trace.json");
}

void add_check(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      add_command(app, "check", "Compare the results with a plain evaluator's", arguments, check);
  add_size_options(command, arguments);
  command
      .add_option_function<double>(
          "--tolerance", [&arguments](double tolerance) { arguments.tolerance = tolerance; },
          "Relative L2 error; default 1e-4 at fp32, else 1e-2")
      ->check(CLI::NonNegativeNumber);
  command.footer("Example:\n  hotloop check model.onnx image.npy --precision fp16");
}

void add_tune(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      add_command(app, "tune", "Find and store the fastest kernels for a size", arguments, tune);
  add_size_options(command, arguments);
  command.footer("Example:\n  hotloop tune model.onnx --shape image=1x3x736x1280");
}

void add_serve(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      *app.add_subcommand("serve", "Answer Triton's and KServe's clients over HTTP");
  ServerArguments& server = arguments.server;
  command.callback([&arguments] { serve(arguments); });
  command.add_option("models", server.models, "ONNX files, each as FILE or NAME=FILE")->required();
  add_session_options(command, arguments);
  command.add_option("--shape", arguments.shapes, "Warm up first: [MODEL:]INPUT=1x3x224x224")
      ->allow_extra_args(false);
  command.option_defaults()->always_capture_default();
  command.add_option("--host", server.host, "The address to listen on");
  command.add_option("--port", server.port, "0 takes any free one");
  command.add_option("--max-body", server.body_bytes, "Of a request: bytes, or such as 64MB")
      ->transform(CLI::AsSizeValue(true))
      ->check(CLI::Range(int64_t{1}, int64_t{1} << 40).description(""));
  command.add_option("--max-json-depth", server.deepest_json, "How deep a request's JSON may nest")
      ->check(CLI::Range(4, 1024));
  command.add_option("--max-queue", server.longest_queue, "Requests that may wait for a model")
      ->check(CLI::Range(1, 1 << 24));
  command
      .add_option("--request-timeout", server.request_seconds, "Seconds for a request to arrive")
      ->check(CLI::Range(0.001, 86400.0));
  command.footer(
      "If HOTLOOP_SERVE_TOKEN is set, every route but health asks for it as a bearer token.\n\n"
      "Examples:\n  hotloop serve model.onnx\n"
      "  hotloop serve detect=yolo.onnx embed=minilm.onnx --shape images=1x3x640x640");
}

void add_cache(CLI::App& app, Arguments& arguments) {
  app.add_subcommand("cache", "Show or clear the disk cache")
      ->callback([&arguments] { cache(arguments); })
      ->footer("Example:\n  hotloop cache --clear")
      ->add_flag("--clear", arguments.clears, "Remove the kernels and the results of tuning");
}

int dispatch(int count, char** words) {
  Arguments arguments;
  CLI::App app("Runs ONNX models as one GPU program.", "hotloop");
  app.set_version_flag("--version", "hotloop " HOTLOOP_VERSION);
  app.require_subcommand(0, 1);
  app.footer("Start with:\n  hotloop bench model.onnx\n  hotloop explain model.onnx");
  for (const auto add :
       {add_run, add_bench, add_explain, add_profile, add_check, add_tune, add_serve, add_cache}) {
    add(app, arguments);
  }
  app.add_subcommand("info", "List the GPUs and the libraries found")->callback(info)->footer("");

  try {
    app.parse(count, words);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }
  if (!app.get_subcommands().empty()) return 0;
  fmt::print(stderr, "{}", app.help());
  return kUsageError;
}

}  // namespace
}  // namespace hotloop::cli

int main(int count, char** words) {
  hotloop::cli::exit_on_interrupt();
  try {
    const int code = hotloop::cli::dispatch(count, words);
    hotloop::cli::flush_results();
    return code;
  } catch (const std::exception& error) {
    std::fflush(stdout);
    std::fprintf(stderr, "hotloop: %s\n", hotloop::printable(error.what()).c_str());
    return hotloop::cli::exit_code(error);
  }
}
