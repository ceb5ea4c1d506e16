#include "cli/serve/http.hpp"

#include <algorithm>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>
#include <chrono>
#include <csignal>
#include <thread>

#include "base/fail.hpp"
#include "cpu/threads.hpp"

namespace hotloop::cli::serving {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using ErrorCode = boost::system::error_code;
using Strand = asio::strand<asio::io_context::executor_type>;
using Socket = asio::basic_stream_socket<tcp, Strand>;

constexpr uint32_t kMostHeaderBytes = 32 << 10;
constexpr size_t kReadBytes = 64 << 10;  ///< The most that Beast reads at once.
constexpr double kIdleSeconds = 600;
constexpr auto kAcceptPause = std::chrono::milliseconds(50);
constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";

/// One client's requests, one after another. All of it runs on the socket's strand, and it lives as
/// long as an operation of its own is pending.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Socket socket, const HttpLimits& limits, Service& service)
      : socket_(std::move(socket)),
        timer_(socket_.get_executor()),
        limits_(limits),
        service_(service) {
    ErrorCode ignored;
    socket_.set_option(tcp::no_delay(true), ignored);
    buffer_.reserve(kReadBytes);
  }

  void start() {
    on_strand([this] { await_request(); });
  }

  /// Lets a request that has begun finish, and takes no other.
  void drain() {
    on_strand([this] {
      is_draining_ = true;
      ErrorCode ignored;
      if (phase_ == Phase::Idle && socket_.available(ignored) == 0) close();
      if (phase_ == Phase::Discarding) close();
    });
  }

 private:
  enum class Phase : uint8_t { Idle, Reading, Answering, Writing, Discarding };
  using Step = void (Connection::*)();

  void on_strand(std::function<void()> work) {
    asio::post(socket_.get_executor(),
               [self = shared_from_this(), work = std::move(work)] { self->attempt(work); });
  }

  /// A failure, such as a lack of memory, ends this connection and no other.
  void attempt(const std::function<void()>& work) {
    try {
      work();
    } catch (const std::exception&) {
      close();
      throw;
    }
  }

  /// The completion handler that takes this step, unless the operation has failed.
  std::function<void(ErrorCode, size_t)> then(Step step) {
    return [self = shared_from_this(), step](ErrorCode error, size_t /*bytes*/) {
      self->attempt([&] { error ? self->give_up(error) : (*self.*step)(); });
    };
  }

  void enter(Phase phase, double seconds) {
    phase_ = phase;
    timer_.expires_after(std::chrono::microseconds(static_cast<int64_t>(seconds * 1e6)));
    timer_.async_wait([self = shared_from_this()](ErrorCode cancelled) {
      if (!cancelled && self->is_late()) self->time_out();
    });
  }

  bool is_late() const { return timer_.expiry() <= std::chrono::steady_clock::now(); }

  void time_out() {
    // A model takes the time that it needs. The pending timer keeps a stopping server waiting.
    if (phase_ == Phase::Answering) return enter(Phase::Answering, kIdleSeconds);
    if (phase_ != Phase::Reading) return close();
    ErrorCode ignored;
    socket_.shutdown(tcp::socket::shutdown_receive, ignored);  // The read fails, and is refused.
  }

  void close() {
    ErrorCode ignored;
    socket_.close(ignored);
    timer_.cancel();
  }

  void give_up(ErrorCode error) {
    if (phase_ != Phase::Reading) return close();
    if (is_late()) {
      return refuse(
          HttpStatus::RequestTimeout,
          fmt::format("the request took over {} s to arrive; --request-timeout sets that limit",
                      limits_.seconds));
    }
    if (error == http::error::body_limit) return refuse_large_body();
    if (error == http::error::header_limit) {
      return refuse(HttpStatus::HeadersTooLarge,
                    fmt::format("the headers are over {} bytes", kMostHeaderBytes));
    }
    if (error.category() != ErrorCode(http::error::bad_method).category()) return close();
    refuse(HttpStatus::BadRequest, "this is not a whole HTTP request: " + error.message());
  }

  void refuse_large_body() {
    refuse(
        HttpStatus::PayloadTooLarge,
        fmt::format("the body is over {} bytes; --max-body sets that limit", limits_.body_bytes));
  }

  void refuse(HttpStatus status, std::string_view reason) {
    send(service_.refusal(status, reason));
  }

  void await_request() {
    enter(Phase::Idle, kIdleSeconds);
    if (buffer_.size() != 0) return read_head();
    socket_.async_read_some(buffer_.prepare(kReadBytes),
                            [self = shared_from_this()](ErrorCode error, size_t bytes) {
                              self->buffer_.commit(bytes);
                              if (error) return self->close();
                              self->read_head();
                            });
  }

  void read_head() {
    enter(Phase::Reading, limits_.seconds);
    parser_.emplace();
    parser_->header_limit(kMostHeaderBytes);
    parser_->body_limit(limits_.body_bytes);
    http::async_read_header(socket_, buffer_, *parser_, then(&Connection::screen));
  }

  void screen() {
    const auto& head = parser_->get();
    request_ = {std::string(head.method_string()), std::string(head.target()), {}};
    for (const auto& field : head)
      request_.headers.emplace_back(field.name_string(), field.value());
    if (parser_->content_length().value_or(0) > limits_.body_bytes) return refuse_large_body();
    if (std::optional<Reply> refusal = service_.screen(request_)) return send(std::move(*refusal));
    if (parser_->is_done()) return answer();
    if (!boost::beast::iequals(head[http::field::expect], "100-continue")) return read_body();
    asio::async_write(socket_, asio::buffer(kContinue), then(&Connection::read_body));
  }

  void read_body() { http::async_read(socket_, buffer_, *parser_, then(&Connection::answer)); }

  void answer() {
    enter(Phase::Answering, kIdleSeconds);
    request_.body = std::move(parser_->get().body());
    service_.answer(std::exchange(request_, {}), [self = shared_from_this()](MakeReply make) {
      self->on_strand([self, make = std::move(make)] { self->send(make()); });
    });
  }

  void send(Reply reply) {
    enter(Phase::Writing, limits_.seconds);
    const auto& request = parser_->get();
    response_.emplace();
    response_->result(static_cast<unsigned>(reply.status));
    response_->set(http::field::content_type, std::string(reply.content_type));
    response_->set("X-Content-Type-Options", "nosniff");
    for (const auto& [name, value] : reply.headers) response_->set(name, value);
    response_->content_length(reply.body.size());
    if (request.method() != http::verb::head) response_->body() = std::move(reply.body);
    if (parser_->is_header_done()) response_->version(request.version());
    response_->keep_alive(parser_->is_done() && parser_->keep_alive() && !is_draining_);
    http::async_write(socket_, *response_, then(&Connection::finish));
  }

  void finish() {
    const bool carries_on = response_->keep_alive() && !is_draining_;
    const bool was_whole = parser_->is_done();
    response_.reset();
    parser_.reset();
    if (carries_on) return await_request();
    if (was_whole || is_draining_) return close();
    ErrorCode ignored;
    socket_.shutdown(tcp::socket::shutdown_send, ignored);
    enter(Phase::Discarding, limits_.seconds);
    buffer_.clear();
    discard();
  }

  /// Closing a socket with bytes unread resets it, and the client would lose the refusal.
  void discard() {
    socket_.async_read_some(buffer_.prepare(kReadBytes), then(&Connection::discard));
  }

  Socket socket_;
  asio::steady_timer timer_;
  HttpLimits limits_;
  Service& service_;
  Phase phase_ = Phase::Idle;
  bool is_draining_ = false;
  boost::beast::flat_buffer buffer_;
  std::optional<http::request_parser<http::string_body>> parser_;
  Request request_;
  std::optional<http::response<http::string_body>> response_;
};

}  // namespace

std::string_view Request::header(std::string_view name) const {
  for (const auto& [field, value] : headers) {
    if (boost::beast::iequals(field, {name.data(), name.size()})) return value;
  }
  return {};
}

class HttpServer::Listener {
 public:
  Listener(const std::string& host, uint16_t port, const HttpLimits& limits, Service& service)
      : limits_(limits), service_(service) {
    try {
      const tcp::endpoint wanted =
          *tcp::resolver(context_).resolve(host, std::to_string(port)).begin();
      acceptor_ = tcp::acceptor(strand_, wanted);
    } catch (const boost::system::system_error& error) {
      fail<InputError>("cannot listen on {}, port {}: {}; choose others with --host and --port",
                       host, port, error.code().message());
    }
    const tcp::endpoint bound = acceptor_.local_endpoint();
    const std::string address = bound.address().to_string();
    url = fmt::format("http://{}:{}", bound.address().is_v6() ? "[" + address + "]" : address,
                      bound.port());
    is_on_loopback = bound.address().is_loopback();

    signals_.async_wait([this](ErrorCode /*cancelled*/, int /*signal*/) { drain(); });
    accept();
    // Some are left for small requests while others parse large ones.
    const size_t count = std::clamp<size_t>(cpu::usable_cores() / 2, 4, 8);
    while (threads_.size() < count) threads_.emplace_back([this] { run(); });
  }

  void stop() {
    asio::post(strand_, [this] { signals_.cancel(); });
  }

  void wait() { threads_.clear(); }

  std::string url;
  bool is_on_loopback = false;

 private:
  void run() {
    while (!context_.stopped()) {
      try {
        context_.run();
      } catch (const std::exception& error) {
        fmt::print(stderr, "hotloop: a connection failed: {}\n", error.what());
      }
    }
  }

  void accept() {
    acceptor_.async_accept(asio::make_strand(context_), [this](ErrorCode error, Socket socket) {
      if (!acceptor_.is_open()) return;
      if (error) {  // Most likely there is no file descriptor left, until a connection ends.
        pause_.expires_after(kAcceptPause);
        return pause_.async_wait([this](ErrorCode /*cancelled*/) { accept(); });
      }
      accept();
      std::erase_if(connections_, [](const auto& connection) { return connection.expired(); });
      const auto connection = std::make_shared<Connection>(std::move(socket), limits_, service_);
      connections_.push_back(connection);
      connection->start();
    });
  }

  void drain() {
    acceptor_.close();
    for (const auto& known : connections_) {
      if (const auto connection = known.lock()) connection->drain();
    }
  }

  HttpLimits limits_;
  Service& service_;
  asio::io_context context_;
  Strand strand_ = asio::make_strand(context_);
  tcp::acceptor acceptor_{strand_};
  asio::signal_set signals_{strand_, SIGTERM};
  asio::steady_timer pause_{strand_};
  std::vector<std::weak_ptr<Connection>> connections_;
  std::vector<std::jthread> threads_;
};

HttpServer::HttpServer(const std::string& host, uint16_t port, const HttpLimits& limits,
                       Service& service)
    : listener_(std::make_unique<Listener>(host, port, limits, service)) {}

HttpServer::~HttpServer() { listener_->stop(); }

const std::string& HttpServer::url() const { return listener_->url; }
bool HttpServer::is_on_loopback() const { return listener_->is_on_loopback; }
void HttpServer::wait() { listener_->wait(); }

}  // namespace hotloop::cli::serving
