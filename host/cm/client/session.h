// A process's client, with its lock, its channels and its connection to the broker. A thread reads
// the connection, so that events arrive, and a dead broker is replaced, while the application
// does something else. A session lasts as long as its process.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>

#include "host/client/settings.h"
#include "host/cm/client/channel.h"
#include "host/cm/client/client.h"

namespace uroce::cm {

class Session final : private Client::Host {
 public:
  // Connects, and starts the thread.
  explicit Session(host::Settings settings);

  void add_channel(int channel);
  void close_channel(int channel);
  // As Client::execute. `was_woken` says that the caller has just waited for the channel.
  bool execute(int channel, std::span<const std::byte> command, bool was_woken);
  bool explains() const { return settings_.options.explain; }

  // In the child of a fork, which must not keep its parent's ids alive.
  void abandon() noexcept { owner_.reset(); }

 private:
  void send(const Record& record) override { outbox_.push_back(record); }
  void await_broker() override;
  void set_readable(int channel, bool readable) override;
  void warn(std::string_view message) override;

  Channel& find(int channel);
  bool flush();
  void flush_or_await_broker();
  void send_sync();
  void run() noexcept;
  // False if there is no broker to talk to.
  bool read_broker();
  void reconnect();

  const host::Settings settings_;
  std::mutex mutex_;
  std::condition_variable_any synced_;
  std::condition_variable_any event_read_;
  Client client_;
  std::map<int, Channel> channels_;
  Fd owner_;  // of the socket
  KnownSocket socket_;
  std::vector<Record> outbox_;
  std::vector<Record> inbox_;
  uint32_t syncs_sent_ = 0;
  uint32_t syncs_answered_ = 0;
};

}  // namespace uroce::cm
