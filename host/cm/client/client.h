// A process's rdma_cm ids. It answers the commands that librdmacm would write to the kernel, and
// makes no system call. Its caller holds one lock across every call.
#pragma once

#include <map>
#include <random>
#include <span>
#include <string_view>
#include <unordered_map>

#include "host/cm/client/events.h"

namespace uroce::cm {

constexpr size_t kMaxIds = 1U << 16;
constexpr uint32_t kMaxBacklog = 1U << 14;

class Client {
 public:
  class Host {
   public:
    virtual void send(const Record& record) = 0;
    // Returns once the broker has dealt with all that was sent, and its answers have been received.
    // Other threads may call the client meanwhile. It gives up on a silent broker.
    virtual void await_broker() = 0;
    virtual void set_readable(int channel, bool readable) = 0;
    virtual void warn(std::string_view message) = 0;

   protected:
    ~Host() = default;
  };

  Client(Host& host, uint64_t seed);

  // Throws Error. False if the command asks for an event, and the channel has none.
  bool execute(int channel, std::span<const std::byte> command);
  bool has_events(int channel) const { return events_.peek(channel) != nullptr; }
  static uint32_t code_of(std::span<const std::byte> command);
  // Whether the id that a command destroys has all of the channel's waiting events.
  bool would_empty(int channel, std::span<const std::byte> command);
  void close_channel(int channel);

  void receive(const Record& record);
  // Tells a new broker all that the last one knew. `unsent` never reached that one.
  void restore(std::span<const Record> unsent);

 private:
  struct Group {
    uint32_t id;
    uint32_t reported_events = 0;
  };

  // Ids and events, in client.cpp.
  void dispatch(int channel, uint32_t code, std::span<const std::byte> bytes);
  Id& find(int channel, uint32_t handle);
  Id* find(uint32_t handle);
  Id& make_id(uint32_t handle, int channel, uint16_t space, ibv_qp_type type);
  uint32_t next_handle();
  void create(int channel, const ucma_abi_create_id& command);
  void destroy(int channel, const ucma_abi_destroy_id& command);
  // True if others may be waiting for its port.
  bool discard(Id& id);
  void migrate(int channel, const ucma_abi_migrate_id& command);
  bool get_event(int channel, const ucma_abi_get_event& command);
  void post(Id& id, ucma_abi_event_resp body);
  void post(Id& id, rdma_cm_event_type type, int error = 0);

  // Addresses, options and multicast, in addressing.cpp.
  void bind(Id& id, const ucma_abi_bind& command);
  void bind(Id& id, const Endpoint& address);
  void listen(Id& id, uint32_t backlog);
  void await_binding(Id& id, Phase phase);
  void resolve_address(Id& id, const Endpoint& source, Endpoint destination);
  void resolve_route(Id& id);
  void ask_for_port(const Id& id);
  void on_bound(Id& id, const Record& record);
  void on_resolved(Id& id, const Record& record);
  void explain_obstacle(Obstacle obstacle, const Gid& address);
  void set_option(Id& id, const ucma_abi_set_option& command);
  void set_path(Id& id, const ucma_abi_set_option& command);
  uint32_t join(Id& id, const Endpoint& group, uint64_t uid);
  void leave(int channel, const ucma_abi_destroy_id& command);

  // Connections, in connecting.cpp.
  void connect(Id& id, const ucma_abi_conn_param& param);
  void accept(Id& id, const ucma_abi_accept& command);
  void reject(Id& id, const ucma_abi_reject& command);
  void notify(Id& id, uint32_t event);
  void disconnect(Id& id);
  void instruct(Id& id, Kind kind, const Mad& mad = {});
  void on_request(const Record& record);
  bool retry_with_smaller_mtu(Id& id, const Mad& rejection);
  void on_notice(Id& id, const Record& record);

  Host& host_;
  std::mt19937_64 random_;
  Events events_;
  std::unordered_map<uint32_t, Id> ids_;
  std::map<uint32_t, Group> groups_;
  uint32_t last_handle_ = 0;
  uint32_t next_passive_id_ = kFirstPassiveId;
};

}  // namespace uroce::cm
