// What the cases of faults share.
#pragma once

#include <functional>
#include <string>

#include "tests/verbs/support/fixture.h"

namespace verbs_test {

// How often a case repeats at random moments: FAULT_ROUNDS, or else a few.
int rounds();
uint32_t random_below(uint32_t bound);

// Gives up within a tenth of a second, where the default takes eight.
constexpr Path kImpatient{.timeout = 13, .retries = 1};

// Work of every kind on a QP whose other end need only keep receives posted, with each byte
// checked.
class Traffic {
 public:
  // Both ends make one. Peers can map `mappable` memory, and copy with no system call.
  explicit Traffic(Session& session, const Path& path = {}, bool mappable = false,
                   const QpSpec& spec = {});

  // Writes, reads back, adds and sends. Returns the status of the first request that fails.
  ibv_wc_status step();
  // Checks and reposts the receives that have completed. False once they are flushed.
  bool receive();
  // Both ends call this, and go on until each has made `steps`.
  void exchange(int steps, Where where = Where());

  Qp qp;

 private:
  ibv_wc_status complete(const Work& work) const;
  void post_receive(uint64_t slot) const;

  Session& session_;
  Buffer& source_;
  Buffer& copy_;
  Buffer& inbox_;
  Remote target_;
  uint64_t steps_ = 0;
  uint64_t received_ = 0;
};

// Registered for every access, and destroyed with the end.
ibv_mr* make_region(End& end, size_t size, bool mappable);

// Runs `body` in a child process, which fails if that throws.
pid_t start_child(const std::function<void()>& body);
// As waitpid gives it.
int status_of(pid_t child);

// On SIGUSR1 this process will exec a program that spins, with memory where `region` was, and that
// exits on SIGTERM: with 0 if nothing has landed there.
void prepare_heir(const ibv_mr& region);

// The numbers that are open, and how many mappings have `name` in theirs.
std::vector<int> open_descriptors();
int count_mappings(const std::string& name);

}  // namespace verbs_test
