// Two hosts connect, accept, reject, disconnect and die in virtual time, over a faulty wire.
// UROCE_SEED=n replays one seed, and UROCE_SEEDS=n runs that many.
#include <gtest/gtest.h>

#include <cstdlib>

#include "host/cm/broker/datagram.h"
#include "tests/unit/cm_rig.h"

namespace uroce::cm::rig {
namespace {

constexpr uint16_t kPort = 0x1234;
constexpr uint64_t kListener = UINT32_MAX;

struct Weather {
  double loss = 0;
  double duplication = 0;
  double corruption = 0;
  Nanos delay = 0;
  bool partitions = false;
  bool deaths = false;  // of ids, of processes and of brokers

  // Whether a fault can use up a MAD's retries, or take away the one who would retry.
  bool is_harsh() const { return loss > 0.1 || partitions || deaths; }
};

// One id, and what its program has seen.
struct End {
  Process* process = nullptr;  // null once it is destroyed
  uint32_t id = 0;
  size_t attempt = 0;  // the index of the active end
  bool is_datagram = false;
  bool is_unanswered = false;
  bool established = false;
  bool disconnected = false;
  bool failed = false;
  bool timewait_over = false;
  bool was_served = false;
  ib_uverbs_qp_attr rtr{};
  ib_uverbs_qp_attr rts{};

  bool is_connected() const { return established && !disconnected && !failed && !is_datagram; }
};

class Simulation {
 public:
  explicit Simulation(uint64_t seed) : random_(seed), machines_{{1, random_()}, {2, random_()}} {
    weather_ = {.loss = chance(0.3) ? 0.3 : 0.1 * chance(0.8),
                .duplication = 0.2 * chance(0.5),
                .corruption = 0.02 * chance(0.5),
                .delay = chance(0.5) ? kMillisecond : 1500 * kMillisecond,
                .partitions = chance(0.2),
                .deaths = chance(0.4)};
    is_harsh_ = weather_.is_harsh();
    for (Machine& machine : machines_) {
      machine.wire = [this](const Path& path, const Mad& mad) { carry(path, mad); };
      start_server(machine);
      machine.spawn();
    }
  }

  void run() {
    for (int step = 0; step < 150; ++step) {
      act();
      pass(static_cast<Nanos>(pick(chance(0.9) ? 50 : 2000)) * kMillisecond);
    }
    weather_ = {};
    partitioned_until_ = 0;
    calm();
    check_outcomes();
    const size_t probe = ends_.size();
    start_attempt(machines_[0], machines_[1], kPort);
    calm();
    EXPECT_EQ(ends_[probe].established, !is_refused(probe)) << "once the faults had stopped";
    for (Machine& machine : machines_) {
      while (!machine.processes.empty()) kill(machine, machine.processes.front());
    }
    calm();
    for (const Machine& machine : machines_) {
      EXPECT_EQ(machine.switchboard->manager().size(), 0U);
      EXPECT_EQ(machine.switchboard->ports().size(), 0U);
    }
  }

 private:
  bool chance(double odds) { return static_cast<double>(pick(1000)) < odds * 1000; }
  size_t pick(uint64_t count) { return static_cast<size_t>(random_() % count); }
  static bool is_refused(size_t attempt) { return attempt % 7 == 3; }

  static ucma_abi_conn_param parameters(size_t end, size_t attempt) {
    return {.qp_num = static_cast<uint32_t>(0x100 + end),
            .private_data = {static_cast<uint8_t>(attempt)},
            .private_data_len = 1,
            .valid = 1};
  }

  static void start_server(Machine& machine) {
    Process& server = machine.spawn();
    for (const uint16_t space : {RDMA_PS_TCP, RDMA_PS_UDP}) {
      EXPECT_EQ(server.listen(server.create(kListener, space), kPort), 0);
    }
  }

  void start_attempt(Machine& from, const Machine& to, uint16_t port) {
    Process& process = *std::next(from.processes.begin(), static_cast<ptrdiff_t>(pick(2)));
    End end{.process = &process, .attempt = ends_.size(), .is_datagram = chance(0.2)};
    end.id = process.create(ends_.size() + 1, end.is_datagram ? RDMA_PS_UDP : RDMA_PS_TCP);
    EXPECT_EQ(process.resolve(end.id, to.address, port), 0);
    if (port != kPort) unheard_.insert(ends_.size());
    ends_.push_back(end);
  }

  void act() {
    Machine& machine = machines_[pick(2)];
    if (chance(0.15)) start_attempt(machine, machines_[pick(2)], chance(0.9) ? kPort : kPort + 1);
    if (weather_.partitions && chance(0.02)) partitioned_until_ = now_ + 12 * kSecond;
    if (weather_.deaths && chance(0.02)) machine.restart(now_);
    if (weather_.deaths && chance(0.02)) {
      const bool was_server = machine.processes.front().session % 2 == 1;
      kill(machine, machine.processes.front());
      was_server ? start_server(machine) : void(machine.spawn());
    }
    if (ends_.empty()) return;
    End& end = ends_[pick(ends_.size())];
    if (end.process == nullptr) return;
    if (end.is_connected() && chance(0.3)) {
      EXPECT_EQ(end.process->disconnect(end.id), 0);
    } else if ((weather_.deaths || end.is_connected()) && chance(0.1)) {
      std::exchange(end.process, nullptr)->destroy(end.id);
    }
  }

  void kill(Machine& machine, Process& process) {
    for (End& end : ends_) {
      if (end.process == &process) end.process = nullptr;
    }
    machine.kill(process);
  }

  void carry(const Path& path, const Mad& mad) {
    if (now_ < partitioned_until_ || chance(weather_.loss)) return;
    const SealedMad sealed(path.local, path.remote, mad, Psn());
    do {
      Flight flight{path, {sealed.bytes().begin(), sealed.bytes().end()}};
      if (chance(weather_.corruption)) {
        flight.bytes[pick(flight.bytes.size())] ^= std::byte{1} << pick(8);
      }
      flights_.emplace(now_ + static_cast<Nanos>(pick(weather_.delay + 1)), std::move(flight));
    } while (chance(weather_.duplication));
  }

  void land() {
    while (!flights_.empty() && flights_.begin()->first <= now_) {
      const auto [path, bytes] = flights_.extract(flights_.begin()).mapped();
      Machine& machine = machines_[path.remote == machines_[0].address ? 0 : 1];
      const host::Datagram datagram{kIfindex, path.local, path.remote, kRocePort, 0, 1, bytes};
      if (const auto opened = open_mad(datagram, machine.counters)) {
        machine.switchboard->receive({path.remote, path.local, path.ifindex}, opened->mad);
      }
    }
  }

  // Programs and brokers hear each other late, so that commands cross notices.
  void pass(Nanos time) {
    const Nanos end = now_ + time;
    do {
      Nanos next = std::min(end, flights_.empty() ? kNever : flights_.begin()->first);
      for (const Machine& machine : machines_) {
        next = std::min(next, machine.switchboard->deadline());
      }
      now_ = next;
      for (Machine& machine : machines_) machine.switchboard->advance(now_);
      land();
      for (Machine& machine : machines_) {
        for (Process& process : machine.processes) run_program(process);
      }
    } while (now_ < end);
  }

  void calm() {
    for (int step = 0; step < 100; ++step) pass(step < 50 ? 100 * kMillisecond : 3 * kSecond);
  }

  void run_program(Process& process) {
    if (chance(0.8)) process.hear();
    while (process.readable.contains(kChannel)) on_event(process, process.next_event().value());
    EXPECT_FALSE(process.client.has_events(kChannel));
    for (size_t index = 0; index < ends_.size(); ++index) {
      if (ends_[index].process == &process && ends_[index].is_unanswered && chance(0.3)) {
        answer(index);
      }
    }
    if (chance(0.8)) process.speak();
  }

  static bool read_attributes(End& end) {
    const auto ask = [&](uint32_t state) {
      return end.process->ask<ib_uverbs_qp_attr>(
          UCMA_CMD_INIT_QP_ATTR, ucma_abi_init_qp_attr{.id = end.id, .qp_state = state});
    };
    const auto rtr = ask(IBV_QPS_RTR);
    if (!rtr) return false;
    end.rtr = *rtr;
    end.rts = ask(IBV_QPS_RTS).value();
    return true;
  }

  // This fails if the peer has given up meanwhile.
  void answer(size_t index) {
    End& end = ends_[index];
    end.is_unanswered = false;
    if (end.attempt == index) {
      end.established = read_attributes(end) && end.process->accept(end.id) == 0;
    } else if (is_refused(end.attempt)) {
      const ucma_abi_reject command{.id = end.id, .private_data_len = 1, .private_data = {0x5a}};
      end.process->run(UCMA_CMD_REJECT, command);
      end.failed = true;
    } else {
      end.failed = !read_attributes(end) ||
                   end.process->accept(end.id, index + 1, parameters(index, end.attempt)) != 0;
    }
  }

  void on_request(Process& process, const ucma_abi_event_resp& event) {
    const bool is_datagram = event.param.conn.qp_num == 0;
    const size_t attempt =
        (is_datagram ? event.param.ud.private_data : event.param.conn.private_data)[0];
    ASSERT_LT(attempt, ends_.size());
    ends_.push_back({&process, event.id, attempt, is_datagram, true});
  }

  void on_established(size_t index, const ucma_abi_event_resp& event) {
    End& end = ends_[index];
    EXPECT_FALSE(std::exchange(end.established, true) || end.failed || is_refused(end.attempt));
    if (end.is_datagram) {
      EXPECT_EQ(ends_.at(event.param.ud.qp_num - 0x100).attempt, index);
      return;
    }
    End& active = ends_[end.attempt];
    EXPECT_FALSE(std::exchange(active.was_served, true)) << "one request made two connections";
    EXPECT_TRUE(active.established);
    EXPECT_EQ(active.rtr.dest_qp_num, 0x100 + index);
    EXPECT_EQ(end.rtr.dest_qp_num, 0x100 + end.attempt);
    EXPECT_EQ(end.rtr.rq_psn, active.rts.sq_psn);
    EXPECT_EQ(end.rts.sq_psn, active.rtr.rq_psn);
  }

  void on_failure(size_t index, const ucma_abi_event_resp& event) {
    End& end = ends_[index];
    EXPECT_FALSE(std::exchange(end.failed, true) || end.disconnected);
    if (is_harsh_ || end.attempt != index || end.is_datagram) return;
    EXPECT_EQ(event.event, RDMA_CM_EVENT_REJECTED);
    EXPECT_EQ(event.status, unheard_.contains(index) ? 8U : 28U);
    EXPECT_EQ(event.param.conn.private_data[0], unheard_.contains(index) ? 0 : 0x5a);
  }

  void on_event(Process& process, const ucma_abi_event_resp& event) {
    if (event.uid == kListener) return on_request(process, event);
    const auto index = static_cast<size_t>(event.uid - 1);
    End& end = ends_.at(index);
    ASSERT_EQ(end.process, &process) << "an event for a destroyed id";
    switch (event.event) {
      case RDMA_CM_EVENT_ADDR_RESOLVED: EXPECT_EQ(process.route(end.id), 0); break;
      case RDMA_CM_EVENT_ROUTE_RESOLVED:
        EXPECT_EQ(process.connect(end.id, parameters(index, index)), 0);
        break;
      case RDMA_CM_EVENT_CONNECT_RESPONSE:
        EXPECT_FALSE(std::exchange(end.is_unanswered, true) || end.established || end.failed);
        EXPECT_EQ(event.param.conn.private_data[0], index);
        break;
      case RDMA_CM_EVENT_ESTABLISHED: on_established(index, event); break;
      case RDMA_CM_EVENT_DISCONNECTED:
        EXPECT_FALSE(std::exchange(end.disconnected, true) || end.failed);
        EXPECT_TRUE(end.established);
        EXPECT_EQ(process.disconnect(end.id), 0);
        break;
      case RDMA_CM_EVENT_TIMEWAIT_EXIT:
        EXPECT_TRUE(end.disconnected && !std::exchange(end.timewait_over, true));
        break;
      default: on_failure(index, event);
    }
  }

  void check_outcomes() {
    for (size_t index = 0; index < ends_.size(); ++index) {
      const End& end = ends_[index];
      const bool is_active = end.attempt == index;
      if (is_active && !is_harsh_ && !end.is_datagram) {
        EXPECT_EQ(end.was_served, end.established) << index;
      }
      if (end.process == nullptr || (end.is_datagram && !is_active)) continue;
      EXPECT_TRUE(end.established || end.failed) << "end " << index << " still waits";
      if (is_harsh_) continue;
      EXPECT_EQ(end.disconnected, end.timewait_over);
      if (is_active) {
        EXPECT_EQ(end.established, !is_refused(index) && !unheard_.contains(index)) << index;
      }
      if (end.is_connected()) {
        const End& peer = ends_.at(end.rtr.dest_qp_num - 0x100);
        EXPECT_TRUE(peer.process != nullptr && peer.is_connected()) << index << " is half open";
      }
    }
  }

  struct Flight {
    Path path;
    std::vector<std::byte> bytes;
  };

  std::mt19937_64 random_;
  Machine machines_[2];
  Weather weather_;
  bool is_harsh_ = false;
  Nanos now_ = 0;
  Nanos partitioned_until_ = 0;
  std::multimap<Nanos, Flight> flights_;
  std::deque<End> ends_;
  std::set<size_t> unheard_;  // attempts on a port that has no listener
};

uint64_t setting(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::strtoull(text, nullptr, 0) : otherwise;
}

TEST(CmSimulation, EverySeed) {
  const uint64_t first = setting("UROCE_SEED", 1);
  const uint64_t count = setting("UROCE_SEEDS", std::getenv("UROCE_SEED") != nullptr ? 1 : 2000);
  for (uint64_t seed = first; seed < first + count; ++seed) {
    EXPECT_NO_THROW(Simulation(seed).run());
    ASSERT_FALSE(HasFailure()) << "replay with UROCE_SEED=" << seed;
  }
}

}  // namespace
}  // namespace uroce::cm::rig
