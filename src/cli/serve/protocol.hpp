// The messages of the Open Inference Protocol (KServe v2), with Triton's binary tensor extension.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.hpp"
#include "cli/serve/http.hpp"
#include "hotloop/session.hpp"

namespace hotloop::cli::serving {

/// The only version that a model has.
inline constexpr std::string_view kVersion = "1";

/// What a request asks of its reply.
struct ReplyForm {
  struct Output {
    size_t position;  ///< Among the model's.
    bool is_binary;
  };
  std::optional<std::string> id;
  std::vector<Output> outputs;
};

struct Inference {
  NamedTensors feed;  ///< In the order of their names, so that equal requests can be batched.
  ReplyForm form;
};

/// Raises an UnsupportedError if the protocol has no way to carry one of the inputs or outputs.
void check_servable(const Session& session);

Json model_metadata(std::string_view name, const Session& session);

/// As Triton gives it.
Json model_config(std::string_view name, const Session& session);

/// How much of the body is JSON, if a header gives that as a count. Binary tensors follow it.
std::optional<size_t> stated_json_bytes(const Request& head);

/// Raises an InputError if the request breaks the protocol. The session checks the feed itself.
Inference read_inference(const Request& request, const Session& session, int deepest_json);

Reply inference_reply(std::string_view name, const Session& session, const ReplyForm& form,
                      const NamedTensors& results);

/// A client's text for a message: in quotes, and cut short if it is long.
std::string in_quotes(std::string_view text);

}  // namespace hotloop::cli::serving
