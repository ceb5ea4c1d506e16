// An HTTP/1.1 server that knows nothing of models: connections, their limits, and a clean stop.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace hotloop::cli::serving {

enum class HttpStatus : uint16_t {
  Ok = 200,
  BadRequest = 400,
  Unauthorized = 401,
  NotFound = 404,
  MethodNotAllowed = 405,
  RequestTimeout = 408,
  PayloadTooLarge = 413,
  UnsupportedMediaType = 415,
  HeadersTooLarge = 431,
  InternalError = 500,
  Unavailable = 503,
};

using Headers = std::vector<std::pair<std::string, std::string>>;

struct Request {
  std::string method;
  std::string target;
  Headers headers;
  std::string_view body = {};
  std::shared_ptr<std::string> storage = {};  ///< Holds the body.

  /// The first header of that name, in any case. Empty if there is none.
  std::string_view header(std::string_view name) const;
};

struct Reply {
  HttpStatus status = HttpStatus::Ok;
  std::string body = {};
  std::string_view content_type = "application/json";
  Headers headers = {};
};

/// Makes a reply. It runs on one of the server's threads, so that a model's thread spends no time
/// on text.
using MakeReply = std::function<Reply()>;

/// Sends the reply to a request, which will be made from about so many bytes of data. Call it once,
/// from any thread.
using Respond = std::function<void(MakeReply, size_t bytes)>;

/// What a server asks of its owner, from several threads at once.
class Service {
 public:
  virtual ~Service() = default;

  /// Sees a request before its body is read, and may turn it away.
  virtual std::optional<Reply> screen(const Request& head) = 0;

  /// The place in the body that the server should align as it would any number.
  virtual size_t start_of_numbers(const Request& head) = 0;

  virtual void answer(const Request& request, const Respond& respond) = 0;

  /// The reply to a request that the server itself refuses.
  virtual Reply refusal(HttpStatus status, std::string_view reason) = 0;
};

struct HttpSettings {
  size_t body_bytes;  ///< The most that a request may have.
  double seconds;     ///< For a request to arrive once it has begun, and for a reply to be taken.
  bool lingers;       ///< See lingering.hpp. It would take cores from a model on the CPU.
};

class HttpServer {
 public:
  /// Starts to listen and to answer, on threads of its own. Port 0 takes any free one.
  HttpServer(const std::string& host, uint16_t port, const HttpSettings& settings,
             Service& service);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;

  /// Stops as SIGTERM does, and waits.
  ~HttpServer();

  const std::string& url() const { return url_; }
  bool is_on_loopback() const { return is_on_loopback_; }

  /// Returns once SIGTERM has come, and every request that had begun has its reply.
  void wait();

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
  std::string url_;
  bool is_on_loopback_ = false;
};

}  // namespace hotloop::cli::serving
