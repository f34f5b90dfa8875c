// The whole connection manager, from librdmacm's commands to MADs, with no sockets or clock.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <set>
#include <string>
#include <utility>

#include "common/error.h"
#include "common/unix_socket.h"
#include "host/cm/broker/switchboard.h"
#include "host/cm/client/client.h"

namespace uroce::cm::rig {

constexpr uint32_t kIfindex = 2;
constexpr int kChannel = 10;

// 2001:db8::NUMBER
inline Gid address_of(uint8_t number) {
  return {{0x20, 0x01, 0x0d, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, number}};
}

class Machine;

class Process final : public Client::Host {
 public:
  Process(Machine& machine, uint32_t number, uint64_t seed)
      : session(number), client(*this, seed), machine_(machine) {}

  // Each passes on what waits to go one way.
  void speak();
  void hear() {
    for (const Record& record : std::exchange(inbox, {})) client.receive(record);
  }

  // Returns 0 or an errno, which is EAGAIN if no event waits.
  int execute(std::span<const std::byte> command, int channel = kChannel) {
    try {
      return client.execute(channel, command) ? 0 : EAGAIN;
    } catch (const Error& error) {
      return error.code();
    }
  }
  template <typename Command>
  int run(uint32_t code, Command command) {
    command.cmd = code;
    command.in = sizeof command - sizeof(ucma_abi_cmd_hdr);
    return execute(bytes_of(command));
  }
  template <typename Reply, typename Command>
  std::optional<Reply> ask(uint32_t code, Command command) {
    Reply reply{};
    command.out = sizeof reply;
    command.response = reinterpret_cast<uintptr_t>(&reply);
    return run(code, command) == 0 ? std::optional(reply) : std::nullopt;
  }

  uint32_t create(uint64_t uid, uint16_t space = RDMA_PS_TCP) {
    const ucma_abi_create_id command{.uid = uid, .ps = space};
    return ask<ucma_abi_create_id_resp>(UCMA_CMD_CREATE_ID, command).value().id;
  }
  void destroy(uint32_t id) {
    ask<ucma_abi_destroy_id_resp>(UCMA_CMD_DESTROY_ID, ucma_abi_destroy_id{.id = id}).value();
  }
  int bind(uint32_t id, const Gid& address, uint16_t port) {
    ucma_abi_bind command{.id = id};
    command.addr_size = Endpoint::of(address, port).store(&command.addr);
    return run(UCMA_CMD_BIND, command);
  }
  int listen(uint32_t id, uint16_t port, uint32_t backlog = 0) {
    const int error = bind(id, {}, port);
    return error != 0 ? error : run(UCMA_CMD_LISTEN, ucma_abi_listen{.id = id, .backlog = backlog});
  }
  int resolve(uint32_t id, const Gid& address, uint16_t port) {
    ucma_abi_resolve_addr command{.id = id};
    command.dst_size = Endpoint::of(address, port).store(&command.dst_addr);
    return run(UCMA_CMD_RESOLVE_ADDR, command);
  }
  int route(uint32_t id) { return run(UCMA_CMD_RESOLVE_ROUTE, ucma_abi_resolve_route{.id = id}); }
  int connect(uint32_t id, const ucma_abi_conn_param& param) {
    return run(UCMA_CMD_CONNECT, ucma_abi_connect{.conn_param = param, .id = id});
  }
  int accept(uint32_t id, uint64_t uid = 0, const ucma_abi_conn_param& param = {}) {
    return run(UCMA_CMD_ACCEPT, ucma_abi_accept{.uid = uid, .conn_param = param, .id = id});
  }
  int disconnect(uint32_t id) { return run(UCMA_CMD_DISCONNECT, ucma_abi_disconnect{.id = id}); }
  std::optional<ucma_abi_event_resp> next_event() {
    return ask<ucma_abi_event_resp>(UCMA_CMD_GET_EVENT, ucma_abi_get_event{});
  }

  void send(const Record& record) override { outbox.push_back(record); }
  void await_broker() override {
    speak();
    hear();
  }
  void set_readable(int channel, bool is_readable) override {
    is_readable ? void(readable.insert(channel)) : void(readable.erase(channel));
  }
  void warn(std::string_view message) override { warning = message; }

  const uint32_t session;
  Client client;
  std::vector<Record> outbox;
  std::vector<Record> inbox;
  std::set<int> readable;
  std::string warning;

 private:
  Machine& machine_;
};

// A host with one interface, and its broker.
class Machine final : private Switchboard::Links, private Network {
 public:
  Machine(uint8_t number, uint64_t seed) : address(address_of(number)), seed_(seed) { restart(0); }

  Process& spawn() {
    Process& process = processes.emplace_back(*this, ++last_session_, ++seed_);
    attach(process);
    return process;
  }
  void kill(Process& process) {
    process.speak();
    switchboard->end_session(process.session);
    processes.remove_if([&](const Process& other) { return &other == &process; });
  }
  // A new broker, which knows nothing. What the last one had yet to say is lost.
  void restart(Nanos now) {
    Links& links = *this;
    Network& network = *this;
    switchboard = std::make_unique<Switchboard>(links, network, counters, ++seed_);
    switchboard->advance(now);
    for (Process& process : processes) {
      attach(process);
      process.inbox.clear();
      process.client.restore(std::exchange(process.outbox, {}));
    }
    for (Process& process : processes) process.speak();
  }
  void settle() {
    for (int round = 0; round < 2; ++round) {
      for (Process& process : processes) process.await_broker();
    }
  }

  const Gid address;
  std::optional<Gid> kernel_address;
  device::Counters counters;
  std::unique_ptr<Switchboard> switchboard;
  std::list<Process> processes;
  std::function<void(const Path&, const Mad&)> wire = [](const Path&, const Mad&) {};

 private:
  void attach(const Process& process) {
    switchboard->set_devices(
        process.session,
        {{"uroce0", "net0", kIfindex, address.bytes[15], 1024, true, {address, address}}});
  }
  void deliver(uint32_t session, const Record& record) override {
    for (Process& process : processes) {
      if (process.session == session) process.inbox.push_back(record);
    }
  }
  void sent(uint32_t /*sender*/, const Path& path, const Mad& mad) override {
    if (path.is_on_wire()) wire(path, mad);
  }
  void received(uint32_t /*sender*/, uint32_t /*receiver*/, const Path&, const Mad&) override {}
  bool is_local(const Gid& gid) override { return gid == address || is_kernel_gid(gid); }
  bool is_kernel_gid(const Gid& gid) override { return gid == kernel_address; }
  std::optional<host::NextHop> route(const Gid& to, const Gid&, uint32_t /*ifindex*/) override {
    if (to.is_ipv4()) return std::nullopt;
    return host::NextHop{kIfindex, address};
  }

  uint64_t seed_;
  uint32_t last_session_ = 0;
};

inline void Process::speak() {
  for (const Record& record : std::exchange(outbox, {}))
    machine_.switchboard->obey(session, record);
}

}  // namespace uroce::cm::rig
