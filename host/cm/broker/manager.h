// The InfiniBand CM's state machine, for peers on this host and on the wire alike. It makes no
// system call: time and MADs are handed in. A command that does not fit the connection's state is
// ignored, because it may have crossed a notice that explains why.
#pragma once

#include <map>
#include <optional>
#include <random>
#include <set>
#include <unordered_map>

#include "common/clock.h"
#include "device/core/counters.h"
#include "host/cm/connection.h"

namespace uroce::cm {

// The CM's timeouts are powers of two.
constexpr Nanos timeout_of(uint8_t exponent) { return Nanos{4096} << exponent; }

constexpr uint8_t kResponseTimeout = 17;  // 0.54 s
constexpr uint8_t kLongestInterval = 20;  // 4.3 s, between resends to a peer that asked for time
constexpr uint8_t kServiceTimeout = 24;   // 69 s, which our MRAs ask for
constexpr uint8_t kMaxRetries = 15;
constexpr Nanos kPatience = timeout_of(kResponseTimeout) * (kMaxRetries + 1);
constexpr Nanos kTimeWait = timeout_of(kResponseTimeout + 1);
constexpr size_t kMaxConnections = 1U << 17;
// Requests that one process has neither accepted nor rejected.
constexpr size_t kMaxPendingRequests = 1U << 14;

// One id of one process. Session 0 is nobody.
struct Owner {
  uint32_t session = 0;
  uint32_t id = 0;
  auto operator<=>(const Owner&) const = default;
};

class Manager {
 public:
  // None of these may call the manager.
  class Host {
   public:
    virtual void transmit(uint32_t session, const Path& path, const Mad& mad) = 0;
    // A new owner for a request, if anyone listens for it.
    virtual std::optional<Owner> find_listener(const Path& path, const Mad& request) = 0;
    virtual void report(Owner owner, Notice notice, const Checkpoint& connection,
                        const Mad& cause) = 0;

   protected:
    ~Host() = default;
  };

  Manager(Host& host, device::Counters& counters, uint64_t seed)
      : host_(host), counters_(counters), random_(seed) {}

  // Sets the time, and resends or gives up what is due.
  void advance(Nanos now);
  Nanos deadline() const { return timers_.empty() ? kNever : timers_.begin()->first; }
  size_t size() const { return connections_.size(); }
  // Whether the session has a DREQ unanswered, or a DREP that may be asked for again.
  bool is_disconnecting(uint32_t session) const { return disconnecting_.contains(session); }

  // Returns the session that the MAD was for.
  uint32_t receive(const Path& path, const Mad& mad);

  // Sends a REQ or a SIDR_REQ, under the identifier that it proposes if that is free.
  void connect(Owner owner, const Path& path, const Mad& request);
  // Sends a REP, a REJ or a SIDR_REP.
  void answer(Owner owner, const Mad& mad);
  // Sends the RTU; or, at the passive end, stops waiting for it.
  void establish(Owner owner);
  // Sends a DREQ, or the DREP to the peer's.
  void disconnect(Owner owner);
  // Ends the connection as its state requires. The owner hears no more.
  void release(Owner owner);
  void release_session(uint32_t session);
  // Forgets a request without a word, so that the peer sends it again. Releases anything else.
  void postpone(Owner owner);

  // Takes over a connection from a manager that died.
  void adopt(Owner owner, const Checkpoint& checkpoint);
  // Other processes may be about to hand theirs over too: for a while, refuse nothing as unknown.
  void expect_adoptions() { lenient_until_ = now_ + 2 * kSecond; }

 private:
  struct Connection : Checkpoint {
    Owner owner;
    bool owned = true;
    Mad sent;  // what a timeout or a duplicate sends again
    Nanos due = kNever;
    Nanos interval = 0;
    Nanos longest_interval = 0;
    Nanos give_up = 0;
  };
  // A peer's communication identifier or QP number, which is unique only at its address.
  using PeerKey = std::pair<decltype(Path().key()), uint32_t>;
  using PeerIndex = std::map<PeerKey, Connection*>;

  // The table, in manager_table.cpp.
  Connection* create(Owner owner, const Checkpoint& initial);
  void index_peer(Connection& connection);
  void set_state(Connection& connection, State state);
  void set_timer(Connection& connection, Nanos due);
  void disown(Connection& connection);
  void erase(Connection& connection);
  Connection* find(Owner owner);
  Connection* find(const Path& path, uint32_t local_id);
  static Connection* find(const PeerIndex& index, const Path& path, uint32_t number);

  // Sending, in manager.cpp.
  void send(Connection& connection, const Mad& mad);
  void await_answer(Connection& connection, uint8_t timeout, uint8_t retries);
  void schedule_resend(Connection& connection);
  void on_timer(Connection& connection);
  void give_up(Connection& connection);
  void reject(Connection& connection, Rej rej);
  void answer_sidr(Connection& connection, SidrRep reply);
  void send_dreq(Connection& connection);
  void send_drep(Connection& connection);
  void close(Connection& connection);
  void enter_time_wait(Connection& connection);
  void release(Connection& connection);
  void report(Connection& connection, Notice notice, const Mad& cause = {});
  template <typename Message>
  static Mad addressed(const Checkpoint& connection, Message message) {
    message.local_id.set(connection.local_id.get());
    message.remote_id.set(connection.remote_id.get());
    return Mad(message, connection.transaction.get());
  }

  // Receiving, in manager_receive.cpp.
  Connection* on_request(const Path& path, const Mad& mad);
  Connection* admit(const Path& path, const Mad& mad);
  Connection* match(const Path& path, const Mad& mad);
  void on_stranger(const Path& path, const Mad& mad);
  void on_duplicate(Connection& connection, Subject subject);
  void on_mra(Connection& connection, const Mra& mra);
  void on_rej(Connection& connection, const Mad& mad);
  void on_rep(Connection& connection, const Mad& mad);
  void on_established(Connection& connection);
  void on_dreq(Connection& connection, const Mad& mad);
  void on_drep(Connection& connection);
  void on_sidr_rep(Connection& connection, const Mad& mad);
  void refuse(const Path& path, const Mad& mad, Reason reason);
  bool end_stale(const Path& path, uint32_t remote_qpn);

  Host& host_;
  device::Counters& counters_;
  std::mt19937_64 random_;
  Nanos now_ = 0;
  Nanos lenient_until_ = 0;
  std::unordered_map<uint32_t, Connection> connections_;  // by local identifier
  std::map<Owner, Connection*> by_owner_;
  PeerIndex by_remote_id_;
  PeerIndex by_remote_qpn_;  // only while the peer's QP is in use
  // Counts by session, none of them zero.
  std::map<uint32_t, size_t> pending_;
  std::map<uint32_t, size_t> disconnecting_;
  std::set<std::pair<Nanos, uint32_t>> timers_;
};

}  // namespace uroce::cm
