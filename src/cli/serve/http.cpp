#include "cli/serve/http.hpp"

#include <algorithm>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>
#include <chrono>
#include <csignal>
#include <deque>
#include <thread>

#include "base/fail.hpp"
#include "cli/serve/lingering.hpp"
#include "cpu/threads.hpp"

namespace hotloop::cli::serving {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using ErrorCode = boost::system::error_code;
using Executor = asio::io_context::executor_type;
using Socket = asio::basic_stream_socket<tcp, Executor>;

constexpr uint32_t kMostHeaderBytes = 32 << 10;
constexpr size_t kReadBytes = 64 << 10;  ///< The most that Beast reads at once.
constexpr size_t kBulkyBytes = 1 << 20;  ///< More would hold up the other connections of a thread.
constexpr double kIdleSeconds = 600;
constexpr auto kAcceptPause = std::chrono::milliseconds(50);
constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";

/// A thread that runs the handlers of its own connections, until it is released and they have
/// ended.
class EventLoop {
 public:
  explicit EventLoop(bool lingers) : thread_([this, lingers] { run(lingers); }) {}
  ~EventLoop() { release(); }

  Executor executor() { return context_.get_executor(); }
  void release() { busy_.reset(); }

  void wait() {
    if (thread_.joinable()) thread_.join();
  }

 private:
  void run(bool lingers) {
    while (!context_.stopped()) {
      try {
        context_.run_one();
        while (lingers && linger([this] { return context_.poll() != 0; })) {
        }
      } catch (const std::exception& error) {
        fmt::print(stderr, "hotloop: a connection failed: {}\n", error.what());
      }
    }
  }

  asio::io_context context_{1};
  asio::executor_work_guard<Executor> busy_{executor()};
  std::jthread thread_;
};

/// One client's requests, one after another. All of it runs on the thread of the socket's loop, and
/// it lives as long as an operation of its own is pending.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Socket socket, const HttpSettings& settings, Service& service,
             asio::thread_pool& helpers)
      : socket_(std::move(socket)),
        timer_(socket_.get_executor()),
        settings_(settings),
        service_(service),
        helpers_(helpers) {
    ErrorCode ignored;
    std::ignore = socket_.set_option(tcp::no_delay(true), ignored);
    buffer_.reserve(kReadBytes);
  }

  void start() {
    on_own_thread([this] { await_request(); });
  }

  /// Lets a request that has begun finish, and takes no other.
  void drain() {
    on_own_thread([this] {
      is_draining_ = true;
      ErrorCode ignored;
      if (phase_ == Phase::Idle && socket_.available(ignored) == 0) close();
      if (phase_ == Phase::Discarding) close();
    });
  }

 private:
  enum class Phase : uint8_t { Idle, Reading, Answering, Writing, Discarding };
  using Step = void (Connection::*)();

  void on_own_thread(std::function<void()> work) {
    asio::post(socket_.get_executor(),
               [self = shared_from_this(), work = std::move(work)] { self->attempt(work); });
  }

  /// Bulky work goes to a helper thread, so no work may touch the socket or the parser.
  void work_on(size_t bytes, std::function<void()> work) {
    if (bytes <= kBulkyBytes) return on_own_thread(std::move(work));
    asio::post(helpers_, [self = shared_from_this(), work = std::move(work)] {
      try {
        work();
      } catch (const std::exception&) {
        self->on_own_thread([error = std::current_exception()] { std::rethrow_exception(error); });
      }
    });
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
    // The read then fails, and is refused.
    std::ignore = socket_.shutdown(tcp::socket::shutdown_receive, ignored);
  }

  void close() {
    ErrorCode ignored;
    std::ignore = socket_.close(ignored);
    timer_.cancel();
  }

  void give_up(ErrorCode error) {
    if (phase_ != Phase::Reading) return close();
    if (is_late()) {
      return refuse(
          HttpStatus::RequestTimeout,
          fmt::format("the request took over {} s to arrive; --request-timeout sets that limit",
                      settings_.seconds));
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
        fmt::format("the body is over {} bytes; --max-body sets that limit", settings_.body_bytes));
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
    enter(Phase::Reading, settings_.seconds);
    parser_.emplace();
    parser_->header_limit(kMostHeaderBytes);
    parser_->body_limit(settings_.body_bytes);
    http::async_read_header(socket_, buffer_, *parser_, then(&Connection::screen));
  }

  void screen() {
    const auto& head = parser_->get();
    request_ = {std::string(head.method_string()), std::string(head.target()), {}};
    for (const auto& field : head)
      request_.headers.emplace_back(field.name_string(), field.value());
    if (parser_->content_length().value_or(0) > settings_.body_bytes) return refuse_large_body();
    if (std::optional<Reply> refusal = service_.screen(request_)) return send(std::move(*refusal));
    padding_ = -service_.start_of_numbers(request_) % alignof(std::max_align_t);
    parser_->get().body().resize(padding_);  // The parser appends.
    parser_->get().body().reserve(padding_ + parser_->content_length().value_or(0));
    if (parser_->is_done()) return answer();
    if (!boost::beast::iequals(head[http::field::expect], "100-continue")) return read_body();
    asio::async_write(socket_, asio::buffer(kContinue), then(&Connection::read_body));
  }

  void read_body() { http::async_read(socket_, buffer_, *parser_, then(&Connection::answer)); }

  void answer() {
    enter(Phase::Answering, kIdleSeconds);
    request_.storage = std::make_shared<std::string>(std::move(parser_->get().body()));
    request_.body = std::string_view(*request_.storage).substr(padding_);
    const size_t bytes = request_.body.size();
    work_on(bytes, [this, request = std::exchange(request_, {})] {
      service_.answer(request, std::bind_front(&Connection::respond, shared_from_this()));
    });
  }

  void respond(MakeReply make, size_t bytes) {
    work_on(bytes, [this, make = std::move(make)] {
      on_own_thread([this, reply = make()]() mutable { send(std::move(reply)); });
    });
  }

  void send(Reply reply) {
    enter(Phase::Writing, settings_.seconds);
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
    std::ignore = socket_.shutdown(tcp::socket::shutdown_send, ignored);
    enter(Phase::Discarding, settings_.seconds);
    buffer_.clear();
    discard();
  }

  /// Closing a socket with bytes unread resets it, and the client would lose the refusal.
  void discard() {
    socket_.async_read_some(buffer_.prepare(kReadBytes), then(&Connection::discard));
  }

  Socket socket_;
  asio::steady_timer timer_;
  HttpSettings settings_;
  Service& service_;
  asio::thread_pool& helpers_;
  Phase phase_ = Phase::Idle;
  bool is_draining_ = false;
  boost::beast::flat_buffer buffer_;
  std::optional<http::request_parser<http::string_body>> parser_;
  Request request_;
  size_t padding_ = 0;  ///< Before the body.
  std::optional<http::response<http::string_body>> response_;
};

}  // namespace

std::string_view Request::header(std::string_view name) const {
  for (const auto& [field, value] : headers) {
    if (boost::beast::iequals(field, {name.data(), name.size()})) return value;
  }
  return {};
}

/// Accepts connections on the first loop, and deals them out to all the loops in turn.
class HttpServer::Listener {
 public:
  Listener(const HttpSettings& settings, Service& service)
      : settings_(settings), service_(service) {
    while (loops_.size() < thread_count()) loops_.emplace_back(settings.lingers);
  }

  ~Listener() {
    asio::post(home_, [this] { drain(); });
    wait();
  }

  tcp::endpoint listen(const std::string& host, uint16_t port) {
    const tcp::endpoint wanted = *tcp::resolver(home_).resolve(host, std::to_string(port)).begin();
    acceptor_ = tcp::acceptor(home_, wanted);
    const tcp::endpoint bound = acceptor_.local_endpoint();
    asio::post(home_, [this] {
      signals_.async_wait([this](ErrorCode /*cancelled*/, int /*signal*/) { drain(); });
      accept();
    });
    return bound;
  }

  void wait() {
    for (EventLoop& loop : loops_) loop.wait();
  }

 private:
  static size_t thread_count() { return std::clamp<size_t>(cpu::usable_cores() / 2, 2, 8); }

  void accept() {
    const Executor next = loops_[accepted_++ % loops_.size()].executor();
    acceptor_.async_accept(next, [this](ErrorCode error, Socket socket) {
      if (!acceptor_.is_open()) return;
      if (error) {  // Most likely there is no file descriptor left, until a connection ends.
        pause_.expires_after(kAcceptPause);
        return pause_.async_wait([this](ErrorCode /*cancelled*/) { accept(); });
      }
      accept();
      std::erase_if(connections_, [](const auto& connection) { return connection.expired(); });
      const auto connection =
          std::make_shared<Connection>(std::move(socket), settings_, service_, helpers_);
      connections_.push_back(connection);
      connection->start();
    });
  }

  void drain() {
    acceptor_.close();
    signals_.cancel();
    for (const auto& known : std::exchange(connections_, {})) {
      if (const auto connection = known.lock()) connection->drain();
    }
    for (EventLoop& loop : loops_) loop.release();
  }

  HttpSettings settings_;
  Service& service_;
  std::deque<EventLoop> loops_;
  Executor home_ = loops_.emplace_back(settings_.lingers).executor();
  asio::thread_pool helpers_{thread_count()};
  tcp::acceptor acceptor_{home_};
  asio::signal_set signals_{home_, SIGTERM};
  asio::steady_timer pause_{home_};
  std::vector<std::weak_ptr<Connection>> connections_;
  size_t accepted_ = 0;
};

HttpServer::HttpServer(const std::string& host, uint16_t port, const HttpSettings& settings,
                       Service& service)
    : listener_(std::make_unique<Listener>(settings, service)) {
  try {
    const tcp::endpoint bound = listener_->listen(host, port);
    const std::string address = bound.address().to_string();
    url_ = fmt::format("http://{}:{}", bound.address().is_v6() ? "[" + address + "]" : address,
                       bound.port());
    is_on_loopback_ = bound.address().is_loopback();
  } catch (const boost::system::system_error& error) {
    fail<InputError>("cannot listen on {}, port {}: {}; choose others with --host and --port", host,
                     port, error.code().message());
  }
}

HttpServer::~HttpServer() = default;

void HttpServer::wait() { listener_->wait(); }

}  // namespace hotloop::cli::serving
