#include "server/connection.h"

#include <fmt/core.h>

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <exception>
#include <optional>

#include "server/client_socket.h"
#include "server/http_message.h"
#include "server/ids.h"
#include "server/routes.h"

namespace oriel {
namespace {

namespace asio = boost::asio;
using asio::awaitable;
using asio::ip::tcp;

constexpr std::size_t kHeaderRead = 4 << 10;
constexpr std::size_t kBodyRead = 64 << 10;
constexpr std::chrono::seconds kLinger{5};
constexpr std::chrono::seconds kShutdownGrace{1};
constexpr auto kNever = ClientSocket::kNever;

// One request and its response.
struct Exchange {
  RequestParser parser;
  HttpRequest request;
  Response response;
  const Route* route = nullptr;
  std::optional<Share> body_share;  // These two are set once the request has been let in.
  std::optional<Share> place;
  std::string logged_body;
  bool keep_alive = false;
  bool header_sent = false;
};

// The job is skipped if the client has left by its turn.
awaitable<void> run_on(Lane& lane, int tenant, ClientSocket& socket,
                       const std::function<void()>& job) {
  asio::steady_timer done(socket.executor(), kNever);
  std::exception_ptr failure;
  lane.post(tenant, [&, executor = socket.executor()] {
    try {
      if (socket.is_open()) job();
    } catch (...) {
      failure = std::current_exception();
    }
    asio::post(executor, [&done] { done.cancel(); });
  });
  co_await done.async_wait(asio::as_tuple(asio::use_awaitable));
  if (failure) std::rethrow_exception(failure);
}

class HttpConnection final : public Connection,
                             public std::enable_shared_from_this<HttpConnection> {
 public:
  HttpConnection(tcp::socket socket, FrontEnd& front)
      : socket_(std::move(socket), front.timeouts.stall),
        front_(front),
        arrival_{.over_loopback = socket_.is_loopback(), .spare = front.is_crowded()} {
    if (arrival_.spare) last_moment_ = Clock::now() + timeouts_.crowded + kLinger;
  }

  static awaitable<void> serve(std::shared_ptr<HttpConnection> self) {
    try {
      for (bool again = true; again;) again = co_await self->exchange();
    } catch (const std::exception& error) {
      log_fault(error.what());
    }
    self->socket_.close();
    self->count_as_post(false);
    --self->front_.connections;
  }

  void tick(Clock::time_point now) override {
    const bool in_the_way = front_.is_crowded() && now - timeouts_.crowded >= unused_since_;
    if (in_the_way || now >= std::min(socket_.deadline(), last_moment_)) socket_.close();
    if (answering_) socket_.close_if_hung_up();
    if (now >= keep_alive_due_) socket_.doorbell()->ring();
  }

  void shut_down(const ApiError& reason) override {
    shutdown_ = reason;
    last_moment_ = Clock::now() + kShutdownGrace;
    if (answering_) return socket_.doorbell()->ring();
    is_post_ ? socket_.cancel() : socket_.close();  // One who is still sending is told why.
  }

 private:
  // Returns whether the connection can take another request.
  awaitable<bool> exchange() {
    Exchange exchange;
    bool read_whole = true;
    try {
      const bool has_header = co_await read_header(exchange);
      if (!has_header) co_return false;
      screen(exchange);
      const bool has_body = co_await read_body(exchange);
      if (!has_body) {
        socket_.close();
        exchange.body_share.reset();
      }
      take_place(exchange);
    } catch (const ApiError& error) {
      if (exchange.request.id.empty()) identify(exchange);
      exchange.response.fail(error);
      exchange.body_share.reset();
      exchange.keep_alive = read_whole = false;
    }

    if (exchange.body_share) co_await answer(exchange);
    std::string().swap(exchange.parser.body());
    if (!exchange.header_sent && socket_.is_open()) co_await send(exchange, true);
    answering_ = false;
    count_as_post(false);
    report_request(service_, exchange.request, exchange.response,
                   {socket_.is_open(), exchange.logged_body}, front_.log);
    if (!read_whole) co_await socket_.linger(Clock::now() + kLinger);
    const bool again = exchange.keep_alive && socket_.is_open() && !shutdown_;
    co_return again;
  }

  // Both return false if the client leaves or runs out of time, and throw if it breaks a rule.
  awaitable<bool> read_header(Exchange& exchange) {
    unused_since_ = Clock::now();
    while (skip_blank_lines() == 0) {
      const bool more = co_await socket_.read(kHeaderRead, unused_since_ + timeouts_.idle);
      if (!more) co_return false;
    }
    exchange.request.began = Clock::now();
    const Clock::time_point whole_header = exchange.request.began + timeouts_.header;
    while (!exchange.parser.parse_header(buffer_)) {
      const bool more = co_await socket_.read(kHeaderRead, whole_header);
      if (!more) co_return false;
    }
    identify(exchange);
    exchange.keep_alive = exchange.parser.keep_alive() && !arrival_.spare;
    co_return true;
  }

  awaitable<bool> read_body(Exchange& exchange) {
    RequestParser& parser = exchange.parser;
    if (parser.awaits_continue()) co_await socket_.write("HTTP/1.1 100 Continue\r\n\r\n", {}, {});
    const Clock::time_point whole_body =
        Clock::now() + (exchange.body_share ? timeouts_.body : kLinger);
    while (!parser.parse_body(buffer_)) {
      // Only bytes that have come count, so a promised length holds nothing.
      const std::size_t received = parser.body().size();
      if (received > Workers::kLargeBody) exchange.body_share->resize(received);
      const Clock::time_point deadline = std::min(whole_body, Clock::now() + timeouts_.stall);
      const bool more = co_await socket_.read(kBodyRead, deadline);
      if (shutdown_) throw ApiError(*shutdown_);
      if (!more) co_return false;
    }
    if (buffer_.capacity() > 2 * kHeaderRead) buffer_.shrink_to_fit();
    co_return true;
  }

  void identify(Exchange& exchange) const {
    HttpRequest& request = exchange.request;
    exchange.parser.read_start_line(request);
    request.id = request_id(exchange.parser.header("X-Request-Id"));
    exchange.route = find_route(request.method, request.path);
    exchange.response.error_format = error_format_of(request.path);
  }

  // A request that is turned away keeps its connection if its body is cheap to read and drop.
  void screen(Exchange& exchange) {
    const HeaderOf header = [&](std::string_view name) { return exchange.parser.header(name); };
    const bool cheap = exchange.parser.body_is_within(Workers::kLargeBody);
    try {
      if (!front_.gate.screen(service_, exchange.route, header, arrival_, exchange.request,
                              exchange.response)) {
        if (!cheap) throw ApiError(400, "A preflight request takes no body.");
        return;
      }
    } catch (const ApiError& error) {
      if (!cheap) throw;
      return exchange.response.fail(error);
    }
    // One who needs no key must hold neither a key's quota nor a place on a crowded server.
    const bool open = exchange.route && exchange.route->access == Access::kOpen;
    if (open && !cheap) throw ApiError(400, "This route takes no body.");
    exchange.body_share.emplace(service_.quotas.body_bytes, exchange.request.caller.tenant);
    unused_since_ = open ? Clock::now() : kNever;
    count_as_post(exchange.request.method == "POST");
  }

  // Only now, so that a slow sender holds no place.
  void take_place(Exchange& exchange) const {
    if (!exchange.body_share || !exchange.route || !exchange.route->generates) return;
    const Caller& caller = exchange.request.caller;
    try {
      front_.gate.check_queue(service_, caller);
      exchange.place.emplace(service_.quotas.places, caller.tenant).force(1);
    } catch (const ApiError& error) {
      exchange.response.fail(error);
      exchange.body_share.reset();
    }
  }

  void count_as_post(bool counted) {
    if (std::exchange(is_post_, counted) != counted) counted ? ++front_.posts : --front_.posts;
  }

  // Some clients end a body with a line break that its length leaves out.
  std::size_t skip_blank_lines() {
    const std::string_view bytes(static_cast<const char*>(buffer_.data().data()), buffer_.size());
    buffer_.consume(std::min(bytes.find_first_not_of("\r\n"), bytes.size()));
    return buffer_.size();
  }

  // Leaves a response that needs no waiting unsent.
  awaitable<void> answer(Exchange& exchange) {
    HttpRequest& request = exchange.request;
    Response& response = exchange.response;
    Workers& workers = front_.workers;
    const int tenant = request.caller.tenant;
    request.body = std::move(exchange.parser.body());
    if (front_.log.prompts) exchange.logged_body = request.body.substr(0, kMaxLoggedBytes);
    request.wake = [doorbell = socket_.doorbell()] { doorbell->ring(); };
    answering_ = true;
    const std::function<void()> start = [&] { respond(service_, request, response); };
    if (request.method == "POST") {
      const bool large = request.body.size() > Workers::kLargeBody;
      co_await run_on(large ? workers.large : workers.small, tenant, socket_, start);
    } else {
      start();
    }
    std::string().swap(request.body);
    const std::function<void()> rest = [&] { finish_responding(response); };
    if (response.slow_part) co_await run_on(workers.slow, tenant, socket_, rest);
    exchange.body_share.reset();
    if (response.pending) co_await follow(exchange);
  }

  awaitable<void> follow(Exchange& exchange) {
    Response& response = exchange.response;
    socket_.watch_for_hang_up(shared_from_this());
    bool complete = false;
    const std::function<void()> job = [&] { complete = advance(response); };
    keep_alive_due_ = Clock::now() + timeouts_.keep_alive;
    while (!complete) {
      const bool rung = co_await socket_.await_ring();
      if (!rung) co_return;
      if (shutdown_) response.pending->interrupt(*shutdown_);
      if (response.pending->is_heavy()) {
        co_await run_on(front_.workers.small, exchange.request.caller.tenant, socket_, job);
      } else {
        job();
      }
      const bool due = Clock::now() >= keep_alive_due_;
      if (due && !complete && response.body.empty()) response.pending->keep_alive(response);
      const bool speaks = complete || (response.event_stream && !response.body.empty());
      if (due || speaks) keep_alive_due_ = Clock::now() + timeouts_.keep_alive;
      if (speaks) co_await send(exchange, complete);
    }
    keep_alive_due_ = kNever;
    socket_.cancel();
  }

  // Sends all that the response holds in one write, however many events that is.
  awaitable<void> send(Exchange& exchange, bool last) {
    Response& response = exchange.response;
    if (last) exchange.place.reset();
    Share unread(service_.quotas.unread_bytes, exchange.request.caller.tenant);
    const std::size_t counted =
        response.body.size() > kUncountedReplyBytes ? response.body.size() : 0;
    if (counted > 0 && response.event_stream) {
      unread.force(counted);  // Its mailbox has bounded it, and ends it with an event if need be.
    } else if (counted > 0 && !unread.try_resize(counted)) {
      response.fail(service_.quotas.unread_bytes.refusal());
      response.body.shrink_to_fit();
    }

    const bool chunked = response.event_stream && exchange.parser.knows_chunks();
    // Or one who was not let in could keep a place on a crowded server by asking again and again.
    const bool in_the_way = front_.is_crowded() && unused_since_ != kNever;
    if (in_the_way || shutdown_ || service_.condition.draining ||
        response.event_stream != chunked) {
      exchange.keep_alive = false;
    }
    std::string before;
    std::string_view after;
    if (!std::exchange(exchange.header_sent, true)) {
      before = response_head(exchange.request, response, chunked, exchange.keep_alive);
    }
    if (exchange.request.method == "HEAD") response.body.clear();
    if (chunked) {
      before += fmt::format("{:x}\r\n", response.body.size());
      after = last && !response.body.empty() ? "\r\n0\r\n\r\n" : "\r\n";
    }
    co_await socket_.write(before, response.body, after);
    response.body.clear();
    if (unread.size() > 0) response.body.shrink_to_fit();
  }

  ClientSocket socket_;
  FrontEnd& front_;
  const Service& service_ = front_.service;
  const Timeouts& timeouts_ = front_.timeouts;
  const Arrival arrival_;
  boost::beast::flat_buffer& buffer_ = socket_.received();
  Clock::time_point last_moment_ = kNever;
  Clock::time_point keep_alive_due_ = kNever;
  Clock::time_point unused_since_ = kNever;  // Unless it has a request that was let in.
  std::optional<ApiError> shutdown_;
  bool answering_ = false;
  bool is_post_ = false;
};

}  // namespace

std::weak_ptr<Connection> Connection::start(tcp::socket socket, FrontEnd& front) {
  const auto executor = socket.get_executor();
  auto connection = std::make_shared<HttpConnection>(std::move(socket), front);
  ++front.connections;
  asio::co_spawn(executor, HttpConnection::serve(connection), asio::detached);
  return connection;
}

}  // namespace oriel
