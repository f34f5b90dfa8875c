#include "host/broker/session.h"

#include <cerrno>

#include "common/error.h"

namespace uroce::host {
namespace {

// A process that is stopped never answers.
constexpr Nanos kCensusTime = 2 * kSecond;

Settings read_settings(Reader& in) {
  const std::vector<std::string> variables = in.texts();
  return Settings::from([&](const char* name) {
    const std::string prefix = std::string(name) + '=';
    for (const std::string& each : variables) {
      if (each.starts_with(prefix)) return each.substr(prefix.size());
    }
    return std::string();
  });
}

Message refusal(const Error& error) {
  return {.error = error.code(),
          .setup = dynamic_cast<const SetupError*>(&error) != nullptr,
          .body = Writer().text(error.what()).bytes()};
}

}  // namespace

Session::Session(Broker& broker, Fd socket)
    : broker_(broker),
      socket_(std::move(socket)),
      watch_(broker.loop().watch(socket_.get(), [this] { serve(); })),
      pid_(peer_pid(socket_.get())) {}

// Only the client ends a session, since its lanes are then buried. A reply that it has no room for
// is dropped.
void Session::serve() {
  std::optional<Message> request;
  std::optional<Message> reply;
  try {
    request = fetch(socket_.get());
    if (!request) return;
    broker_.catch_up();
    reply = handle(*request);
  } catch (const Error& error) {
    reply = refusal(error);
  } catch (const HangUp&) {
    const auto self = broker_.sessions_.extract(this);
    if (tenant_) tenant_->bury();
    return;
  }
  if (reply && request) {
    reply->kind = request->kind;
    reply->sequence = request->sequence;
  }
  if (reply) post(socket_.get(), *reply);
  if (role_ == Role::kCm) hand_to_connection_manager();
}

void Session::hand_to_connection_manager() {
  const auto self = broker_.sessions_.extract(this);
  watch_.reset();
  broker_.connection_manager_->accept(std::move(socket_), settings_);
}

std::optional<Message> Session::handle(Message& request) {
  if (tenant_) return tenant_->handle(request);
  if (role_ == Role::kTool) return serve_tool(request);
  if (request.kind != Kind::kHello) fail(EPROTO, "a client must greet the broker first");
  Reader in(request.body);
  greet(in);
  return Message{};
}

void Session::greet(Reader& in) {
  if (in.number() != kProtocolVersion) {
    throw SetupError(EPROTO, fmt::format("another version of uroce is running here; end its "
                                         "programs, and its broker (process {}) will exit",
                                         getpid()));
  }
  const auto role = static_cast<Role>(in.number());
  if (role != Role::kDevice && role != Role::kCm && role != Role::kTool) {
    fail(EPROTO, "the broker does not know that role");
  }
  const bool returning = in.number() != 0;
  settings_ = read_settings(in);
  if (role != Role::kTool && !returning) ports_ = broker_.open_ports(settings_.netdevs);
  if (role == Role::kDevice) tenant_.emplace(broker_.commons_, pid_, settings_.netdevs);
  role_ = role;
}

std::optional<Message> Session::serve_tool(Message& request) {
  const Netdevs& netdevs = settings_.netdevs;
  Message reply;
  switch (request.kind) {
    case Kind::kHoldPorts:
      broker_.holds_.add({pid_, request.kind, netdevs}, broker_.open_ports(netdevs));
      reply.body = broker_.devices_.topology(netdevs).encode().bytes();
      return reply;
    case Kind::kHoldView: {
      const std::shared_ptr<View> view = broker_.view(netdevs);
      broker_.holds_.add({pid_, request.kind, netdevs}, {view});
      reply.body = Writer().text(view->path()).bytes();
      reply.fds.push_back(duplicate(view->directory()));
      return reply;
    }
    case Kind::kSetLink:
      broker_.devices_.check(netdevs);
      broker_.devices_.set_link(netdevs, Reader(request.body).number() != 0);
      broker_.announce_changes();
      return reply;
    case Kind::kCensus: start_census(request.sequence); return {};
    default: fail(EOPNOTSUPP, "the broker does not know that request");
  }
}

void Session::start_census(uint32_t sequence) {
  census_sequence_ = sequence;
  census_deadline_ = broker_.loop().at(monotonic_now() + kCensusTime, [this] { finish_census(); });
  for (Tenant* tenant : broker_.commons_.tenants) tenant->ask_for_snapshot();
  broker_.offer_census();
}

void Session::finish_census() {
  if (!census_deadline_) return;
  census_deadline_.reset();
  post(socket_.get(), {.kind = Kind::kCensus,
                       .sequence = census_sequence_,
                       .body = broker_.census().encode().bytes()});
}

}  // namespace uroce::host
