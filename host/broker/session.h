// One connection to the broker, from its greeting to its hang-up.
#pragma once

#include <optional>

#include "host/broker/broker.h"

namespace uroce::host {

class Session {
 public:
  Session(Broker& broker, Fd socket);

  // Answers with what the tenants have said so far, if a census is awaited.
  void finish_census();

 private:
  void serve();
  std::optional<Message> handle(Message& request);
  void greet(Reader& in);
  std::optional<Message> serve_tool(Message& request);
  void start_census(uint32_t sequence);
  void hand_to_connection_manager();

  Broker& broker_;
  Fd socket_;
  Subscription watch_;
  pid_t pid_;
  Role role_{};
  Settings settings_;
  Holds::Things ports_;
  std::optional<Tenant> tenant_;
  uint32_t census_sequence_ = 0;
  Subscription census_deadline_;
};

}  // namespace uroce::host
