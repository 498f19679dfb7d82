#include "server/server.h"

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/steady_timer.hpp>
#include <ctime>
#include <optional>
#include <vector>

#include "server/connection.h"
#include "server/log.h"
#include "server/monitoring/monitor.h"
#include "server/responses/store.h"
#include "server/stall_watch.h"
#include "text/grammar/grammar.h"

namespace oriel {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

constexpr std::chrono::milliseconds kTick{100};
// How long the server stays up after its engine has failed, so that /health can say why.
constexpr std::chrono::seconds kTimeToReportFailure{2};
constexpr int kAcceptedAtOnce = 256;
constexpr std::size_t kSpareDescriptors = 256;

// A shell's usual soft limit of 1024 is too low for a server. Under a low hard limit the server
// takes fewer connections, so that /health and the disk tier still have descriptors.
Capacity fit_to_descriptors(Capacity capacity) {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return capacity;
  const std::size_t wanted = capacity.connections + capacity.spare_connections + kSpareDescriptors;
  if (limit.rlim_cur >= wanted) return capacity;
  limit.rlim_cur = std::min<rlim_t>(wanted, limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);
  getrlimit(RLIMIT_NOFILE, &limit);
  if (limit.rlim_cur >= wanted) return capacity;
  const std::size_t sockets = limit.rlim_cur - std::min(kSpareDescriptors, limit.rlim_cur / 4);
  capacity.spare_connections = std::min(capacity.spare_connections, sockets / 16);
  capacity.connections = std::min(capacity.connections, sockets - capacity.spare_connections);
  return capacity;
}

tcp::endpoint find_endpoint(asio::io_context& io, const std::string& host, std::uint16_t port) {
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  const std::string bare = bracketed ? host.substr(1, host.size() - 2) : host;
  error_code error;
  const asio::ip::address address = asio::ip::make_address(bare, error);
  if (!error) return {address, port};

  const auto found = tcp::resolver(io).resolve(bare, "0", tcp::resolver::passive, error);
  if (error || found.empty()) {
    throw Error(
        fmt::format("cannot find the host '{}': {}; check --host", excerpt(host), error.message()));
  }
  // Clients that know both families fall back to IPv4, but the others cannot do the reverse.
  for (const auto& entry : found) {
    if (entry.endpoint().address().is_v4()) return {entry.endpoint().address(), port};
  }
  return {found.begin()->endpoint().address(), port};
}

std::string authority(const asio::ip::address& address, std::uint16_t port) {
  const std::string host = address.to_string();
  return address.is_v6() ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

}  // namespace

class Server::Listener {
 public:
  Listener(const std::string& host, std::uint16_t port, const Timeouts& timeouts,
           const Capacity& capacity, const AccessOptions& access, const LogSettings& log)
      : timeouts_(timeouts),
        capacity_(fit_to_descriptors(capacity)),
        log_(log),
        gate_(access, capacity_),
        quotas_(capacity_, gate_.tenants()),
        responses_(capacity.stored_bytes),
        endpoint_(find_endpoint(io_, host, port)) {
    try {
      acceptor_.open(endpoint_.protocol());
      acceptor_.set_option(tcp::acceptor::reuse_address(true));
      if (endpoint_.address().is_v6()) acceptor_.set_option(asio::ip::v6_only(false));
      acceptor_.bind(endpoint_);
      acceptor_.listen();
      acceptor_.non_blocking(true);
      // Or a connection that was reset in the queue makes accept() wait for the next.
      acceptor_.set_option(asio::socket_base::enable_connection_aborted(true));
      endpoint_ = acceptor_.local_endpoint();
    } catch (const boost::system::system_error& error) {
      const bool port_at_fault =
          error.code() == asio::error::address_in_use || error.code() == asio::error::access_denied;
      throw Error(fmt::format("cannot listen on {}: {}; choose another {}",
                              authority(endpoint_.address(), port), error.code().message(),
                              port_at_fault ? "--port" : "--host"));
    }
    if (capacity_.connections < capacity.connections) {
      warnings_.push_back(fmt::format(
          "The limit on open files leaves room for only {} connections; raise it with ulimit -n",
          capacity_.connections));
    }
    if (access.api_keys.empty() && !endpoint_.address().is_loopback()) {
      warnings_.push_back(
          fmt::format("Listening on {} with no --api-key: anyone who can reach it can use it",
                      authority(endpoint_.address(), endpoint_.port())));
    }
  }

  [[nodiscard]] const tcp::endpoint& endpoint() const { return endpoint_; }
  [[nodiscard]] const Condition& condition() const { return condition_; }
  Quotas& quotas() { return quotas_; }
  ResponseStore& responses() { return responses_; }

  void run(const Service& service, const std::function<void()>& ready) {
    for (const std::string& warning : warnings_) log_warning(warning);
    if (gate_.tenants() > 1) service.chat.compiler().prepare();
    Workers workers(gate_.tenants());
    front_.emplace(FrontEnd{service, gate_, workers, timeouts_, log_, capacity_});
    accept();
    tick();
    if (ready) ready();
    io_.run();  // Until the last connection has gone.
    if (const auto failure = service.engine.failure()) {
      throw Error("the engine has failed: " + *failure);
    }
  }

  void drain() {
    asio::post(io_, [this] {
      if (condition_.draining.exchange(true)) return;
      drain_ends_ = Connection::Clock::now() + timeouts_.drain;
      if (front_->posts == 0) return shut_down();
      log_info(
          fmt::format("Draining: waiting up to {} s for {} requests; a second signal exits at once",
                      timeouts_.drain / std::chrono::seconds(1), front_->posts));
      clock_.cancel();
    });
  }

  void stop() {
    asio::post(io_, [this] { shut_down(); });
  }

 private:
  void accept() {
    if (!has_room()) return;  // tick() sees when there is.
    accepting_ = true;
    acceptor_.async_accept([this](error_code error, tcp::socket socket) {
      accepting_ = false;
      if (!acceptor_.is_open()) return;
      if (error == asio::error::connection_aborted) return accept();
      // Out of descriptors, most likely. Trying again at once would spin, so tick() does.
      if (error && error != last_accept_error_) {
        log_warning("Cannot accept connections for now: " + error.message());
      }
      last_accept_error_ = error;
      if (error) return;
      // One for each turn of a busy loop would leave the rest, and /health, in the kernel's queue.
      for (int taken = 1; !error; ++taken) {
        connections_.push_back(Connection::start(std::move(socket), *front_));
        if (taken == kAcceptedAtOnce || !has_room()) break;
        socket = acceptor_.accept(error);
      }
      accept();
    });
  }

  [[nodiscard]] bool has_room() const {
    return front_->connections < capacity_.connections + capacity_.spare_connections;
  }

  void tick() {
    std::erase_if(connections_, [](const auto& connection) { return connection.expired(); });
    const auto now = Connection::Clock::now();
    watch_engine(now);
    if (condition_.draining && (front_->posts == 0 || now >= drain_ends_)) shut_down();
    for (const auto& weak : connections_) {
      if (const auto connection = weak.lock()) connection->tick(now);
    }
    if (!acceptor_.is_open() && connections_.empty()) return;
    if (acceptor_.is_open() && !accepting_) accept();
    clock_.expires_after(acceptor_.is_open() ? kTick : kTick / 10);
    clock_.async_wait([this](error_code /*cancelled*/) { tick(); });
  }

  void watch_engine(Connection::Clock::time_point now) {
    const Engine& engine = front_->service.engine;
    if (!failed_at_ && engine.failure()) failed_at_ = now;
    if (failed_at_ && now >= *failed_at_ + kTimeToReportFailure) shut_down();
    const bool stalled = stalls_.observe(engine.pulse(), now - std::exchange(last_tick_, now));
    if (condition_.stalled.exchange(stalled) == stalled) return;
    log_warning(stalled ? "The engine has work, but has stopped stepping; /health is red"
                        : "The engine is no longer stalled");
  }

  void shut_down() {
    if (!acceptor_.is_open()) return;
    acceptor_.close();
    clock_.cancel();
    const auto failure = front_->service.engine.failure();
    const ApiError reason = failure ? engine_failed(*failure) : shutting_down();
    for (const auto& weak : connections_) {
      if (const auto connection = weak.lock()) connection->shut_down(reason);
    }
  }

  const Timeouts timeouts_;
  const Capacity capacity_;
  const LogSettings log_;
  std::vector<std::string> warnings_;  // Kept until a start can no longer fail.
  Gate gate_;
  Condition condition_;
  Quotas quotas_;
  ResponseStore responses_;
  asio::io_context io_{1};
  tcp::endpoint endpoint_;
  tcp::acceptor acceptor_{io_};
  asio::steady_timer clock_{io_};
  std::vector<std::weak_ptr<Connection>> connections_;
  bool accepting_ = false;
  error_code last_accept_error_;
  std::optional<Connection::Clock::time_point> failed_at_;
  Connection::Clock::time_point drain_ends_;
  Connection::Clock::time_point last_tick_ = Connection::Clock::now();
  StallWatch stalls_{timeouts_.engine};
  std::optional<FrontEnd> front_;  // While running.
};

Server::Server(const std::string& host, std::uint16_t port, const Timeouts& timeouts,
               const Capacity& capacity, const AccessOptions& access, const LogSettings& log)
    : listener_(std::make_unique<Listener>(host, port, timeouts, capacity, access, log)) {}

Server::~Server() = default;

std::uint16_t Server::port() const { return listener_->endpoint().port(); }

std::string Server::url() const {
  asio::ip::address address = listener_->endpoint().address();
  if (address.is_unspecified()) address = asio::ip::address_v4::loopback();
  return "http://" + authority(address, port());
}

void Server::run(const ServedModel& model, const Tokenizer& tokenizer, const ChatFormat& chat,
                 Engine& engine, const std::function<void()>& ready) {
  Monitor monitor;
  listener_->run({model, tokenizer, chat, engine, listener_->quotas(), listener_->responses(),
                  listener_->condition(), monitor, std::time(nullptr)},
                 ready);
}

void Server::drain() { listener_->drain(); }

void Server::stop() { listener_->stop(); }

}  // namespace oriel
