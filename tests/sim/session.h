// Connected QPs whose every completion is checked, from one connection to the next.
#pragma once

#include "tests/sim/model.h"

namespace uroce::sim {

enum class Ending : uint8_t { kError, kReset, kDestroy };

class Session {
 public:
  Session(Network& network, uint32_t pair, const Settings& chosen);

  // Takes both ends from RESET to INIT, with fresh models.
  void open();
  void connect();
  // Posts and rings.
  void post(uint32_t side, const Request& request);
  void stop(uint32_t side, Ending ending);
  // Flushes what is left, accounts for every request and receive, and resets both ends.
  void close();

  // Takes the new completions of one end.
  void check(uint32_t side);
  bool is_broken() const { return parties[0].is_down() || parties[1].is_down(); }
  bool is_idle() const;

  Settings settings;
  std::array<Party, 2> parties;
  std::array<std::optional<Model>, 2> models;  // by sender

 private:
  Network& network_;
};

// A network and its sessions.
class World : public Network {
 public:
  World(Medium medium, uint64_t seed, uint32_t window_bytes = 208 << 10);
  ~World() { weather = nullptr; }

  // Its ends are in INIT.
  Session& add(const Settings& settings);
  // Closes every session, and checks that nothing has leaked.
  void finish();

  std::deque<Session> sessions;
};

}  // namespace uroce::sim
