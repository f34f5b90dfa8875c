// The manager's connections, and the indices that follow their states.
#include <utility>

#include "host/cm/broker/manager.h"

namespace uroce::cm {
namespace {

bool is_pending(State state) {
  return state == State::kReqReceived || state == State::kSidrReceived;
}

bool is_ending(State state) { return state == State::kDreqSent || state == State::kTimeWait; }

bool uses_remote_qp(State state) {
  return state >= State::kReqReceived && state <= State::kEstablished;
}

void recount(std::map<uint32_t, size_t>& counts, uint32_t session, bool was, bool is) {
  if (is) ++counts[session];
  if (was && --counts[session] == 0) counts.erase(session);
}

template <typename Index, typename Connection>
void unindex(Index& index, const Connection& connection, const Le32& number) {
  const auto found = index.find({connection.path.key(), number.get()});
  if (found != index.end() && found->second == &connection) index.erase(found);
}

}  // namespace

Manager::Connection* Manager::create(Owner owner, const Checkpoint& initial) {
  if (connections_.size() >= kMaxConnections || by_owner_.contains(owner)) return nullptr;
  uint32_t id = initial.local_id.get();
  while (id == 0 || connections_.contains(id)) id = static_cast<uint32_t>(random_());
  Connection& connection = connections_[id];
  static_cast<Checkpoint&>(connection) = initial;
  connection.local_id.set(id);
  connection.owner = owner;
  connection.state = State::kNone;
  set_state(connection, initial.state);
  by_owner_[owner] = &connection;
  return &connection;
}

void Manager::index_peer(Connection& connection) {
  const auto path = connection.path.key();
  by_remote_id_[{path, connection.remote_id.get()}] = &connection;
  if (uses_remote_qp(connection.state)) {
    by_remote_qpn_[{path, connection.remote_qpn.get()}] = &connection;
  }
}

void Manager::set_state(Connection& connection, State state) {
  const uint32_t session = connection.owner.session;
  recount(pending_, session, is_pending(connection.state), is_pending(state));
  recount(disconnecting_, session, is_ending(connection.state), is_ending(state));
  if (uses_remote_qp(connection.state) && !uses_remote_qp(state)) {
    unindex(by_remote_qpn_, connection, connection.remote_qpn);
  }
  connection.state = state;
  set_timer(connection, kNever);
}

void Manager::set_timer(Connection& connection, Nanos due) {
  if (connection.due != kNever) timers_.erase({connection.due, connection.local_id.get()});
  connection.due = due;
  if (due != kNever) timers_.emplace(due, connection.local_id.get());
}

void Manager::disown(Connection& connection) {
  if (std::exchange(connection.owned, false)) by_owner_.erase(connection.owner);
}

void Manager::erase(Connection& connection) {
  set_state(connection, State::kNone);
  disown(connection);
  unindex(by_remote_id_, connection, connection.remote_id);
  connections_.erase(connection.local_id.get());
}

Manager::Connection* Manager::find(Owner owner) {
  const auto found = by_owner_.find(owner);
  return found == by_owner_.end() ? nullptr : found->second;
}

Manager::Connection* Manager::find(const Path& path, uint32_t local_id) {
  const auto found = connections_.find(local_id);
  if (found == connections_.end()) return nullptr;
  if (found->second.path.key() == path.key()) return &found->second;
  ++counters_.drop_wrong_source;
  return nullptr;
}

Manager::Connection* Manager::find(const PeerIndex& index, const Path& path, uint32_t number) {
  const auto found = index.find({path.key(), number});
  return found == index.end() ? nullptr : found->second;
}

void Manager::adopt(Owner owner, const Checkpoint& checkpoint) {
  const State state = checkpoint.state;
  // The other states wait for an answer, and come from the owner's repeating its commands.
  const bool at_rest = is_pending(state) || state == State::kRepReceived ||
                       state == State::kEstablished || state == State::kDreqReceived ||
                       state == State::kTimeWait;
  if (!at_rest || connections_.contains(checkpoint.local_id.get())) return;
  Connection* connection = create(owner, checkpoint);
  if (connection == nullptr) return;
  index_peer(*connection);
  if (state == State::kTimeWait) enter_time_wait(*connection);
}

}  // namespace uroce::cm
