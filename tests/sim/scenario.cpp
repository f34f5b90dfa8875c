#include "tests/sim/scenario.h"

#include "tests/sim/faults.h"
#include "tests/sim/session.h"

namespace uroce::sim {
namespace {

using Binding = Party::Binding;

constexpr uint32_t kInlineRoom = End::kSendStride - sizeof(urocedv_send_wqe);
constexpr uint32_t kWord = sizeof(uint64_t);
// Longer than a read's chunk and a link's first window.
constexpr uint32_t kLargeArea = 144 << 10;
constexpr Nanos kDeadline = 60 * kSecond;

class Scenario {
 public:
  Scenario(uint64_t seed, Tally& tally);
  void run();

 private:
  Settings choose_settings(uint32_t area);
  urocedv_wqe_opcode choose_opcode(const Party& from, const Party& to);
  uint32_t choose_length(const Settings& settings);
  Request choose_request(Session& session, uint32_t side);

  bool act(Session& session, uint32_t side);
  bool post_receives(Party& party);
  bool post_requests(Session& session, uint32_t side);
  bool change_state(Session& session, uint32_t side);
  void reconnect(Session& session);
  void say_goodbye(Session& session);

  Tally& tally_;
  Random random_;
  const Medium medium_ = random_.pick({Medium::kWire, Medium::kWire, Medium::kWire, Medium::kWire,
                                       Medium::kRings, Medium::kRings, Medium::kRingsWithAcks});
  World world_;
  Faults faults_{world_, random_, medium_ == Medium::kWire};
  uint32_t requests_left_ = 8 + random_.below(56);
  // In percent.
  const uint32_t eagerness_ = random_.pick({10, 50, 100, 100});  // to post receives
  const uint32_t mishaps_ = random_.pick({0, 0, 1, 4});
  const uint32_t pauses_ = random_.pick({0, 0, 5});
  const uint32_t reads_ = random_.pick({0, 0, 0, 80});  // beyond their share
  const uint32_t plain_ = random_.pick({0, 50, 90});    // short sends and writes, and lists of one
};

Scenario::Scenario(uint64_t seed, Tally& tally)
    : tally_(tally),
      random_(seed),
      world_(medium_, seed, random_.pick({2 << 10, 16 << 10, 208 << 10})) {
  world_.weather = [this](uint32_t side, const Packet&) { return faults_.decide(side); };
  const bool is_large = random_.below(64) == 0;
  if (is_large) requests_left_ /= 4;
  for (uint32_t count = is_large ? 1 : 1 + random_.below(3); count != 0; --count) {
    world_.add(choose_settings(is_large ? kLargeArea : medium_ == Medium::kWire ? 1536 : 6144));
  }
}

Settings Scenario::choose_settings(uint32_t area) {
  const auto first_psn = [&] { return Psn() - random_.below(random_.pick({1, 20, 1 << 24})); };
  return {.type = random_.percent(70) ? IBV_QPT_RC
                                      : random_.pick({IBV_QPT_XRC_SEND, IBV_QPT_UC, IBV_QPT_UD}),
          .mtu = area == kLargeArea ? IBV_MTU_4096 : random_.pick({IBV_MTU_256, IBV_MTU_1024}),
          .timeout = random_.pick<uint8_t>({13, 14}),
          .retries = random_.pick<uint8_t>({0, 1, 3, 7, 7, 7, 7, 7}),
          .rnr_retries = random_.pick<uint8_t>({0, 2, 7, 7, 7, 7, 7, 7}),
          .rnr_timer = random_.pick<uint8_t>({6, 10, 14, 28}),
          .reads_in_flight = random_.pick<uint8_t>({1, 2, 4, kMaxRdAtomic}),
          .uses_srq = random_.percent(30),
          .area = area,
          .first_psn = {first_psn(), first_psn()}};
}

urocedv_wqe_opcode Scenario::choose_opcode(const Party& from, const Party& to) {
  const Settings& settings = from.settings;
  if (settings.type == IBV_QPT_RC && random_.percent(15)) {
    if (from.binding == Binding::kFree) return UROCEDV_WQE_BIND_MW;
    if (to.binding >= Binding::kBound) return UROCEDV_WQE_SEND_INV;
    if (from.binding == Binding::kBound) return UROCEDV_WQE_LOCAL_INV;
  }
  if (settings.is_reliable() && !random_.percent(plain_) &&
      (random_.percent(40) || random_.percent(reads_))) {
    return random_.pick({UROCEDV_WQE_READ, UROCEDV_WQE_READ, UROCEDV_WQE_READ, UROCEDV_WQE_CMP_SWAP,
                         UROCEDV_WQE_FETCH_ADD, UROCEDV_WQE_FLUSH, UROCEDV_WQE_ATOMIC_WRITE});
  }
  if (settings.type != IBV_QPT_UD && random_.percent(50)) {
    return random_.pick({UROCEDV_WQE_WRITE, UROCEDV_WQE_WRITE, UROCEDV_WQE_WRITE_IMM});
  }
  return random_.pick({UROCEDV_WQE_SEND, UROCEDV_WQE_SEND_IMM});
}

uint32_t Scenario::choose_length(const Settings& settings) {
  const uint32_t mtu = settings.mtu_bytes();
  const uint32_t most =
      settings.type == IBV_QPT_UD || random_.percent(plain_) ? mtu : settings.area;
  const uint32_t near_an_edge = random_.below(most / mtu + 1) * mtu + random_.below(3);
  return std::min(most, random_.pick({random_.below(40), random_.below(40), random_.below(most + 1),
                                      std::max(near_an_edge, 1U) - 1}));
}

Request Scenario::choose_request(Session& session, uint32_t side) {
  const Settings& settings = session.settings;
  const Party& to = session.parties[1 - side];
  Request request{.opcode = choose_opcode(session.parties[side], to)};
  const auto opcode = request.opcode;
  const bool is_local = opcode == UROCEDV_WQE_BIND_MW || opcode == UROCEDV_WQE_LOCAL_INV;
  const bool is_word = request.is_atomic() || opcode == UROCEDV_WQE_ATOMIC_WRITE;
  request.length = is_word ? kWord : choose_length(settings);
  // Most keep near the start, so that they overlap.
  const uint32_t reach =
      std::min(settings.area - request.length, random_.pick({32, 32, 1 << 20}) + 0U);
  request.offset = random_.below(std::max(reach, 1U)) & (is_word ? -kWord : ~0U);
  request.source = random_.below(noise().size() - request.length);
  request.cut = random_.percent(plain_) ? request.length : random_.below(request.length + 1);
  request.is_signaled = random_.percent(60) || is_local || session.models[side]->room() == 1;
  // A read that is retried through an invalidated window would rightly fail.
  request.is_fenced = random_.percent(15) || opcode == UROCEDV_WQE_SEND_INV;
  request.is_inline = request.length <= kInlineRoom && !request.is_atomic() &&
                      opcode != UROCEDV_WQE_READ && random_.percent(50);
  request.compares_equal = random_.percent(70);
  if (!settings.is_reliable() || !(request.is_write() || is_word || opcode == UROCEDV_WQE_READ)) {
    return request;
  }
  request.uses_window = to.binding >= Binding::kBound && random_.percent(30);
  if (request.length != 0 && !request.is_inline && random_.percent(mishaps_)) {
    request.flaw = random_.pick({Flaw::kLocalKey, Flaw::kRemoteKey});
  }
  return request;
}

bool Scenario::post_receives(Party& party) {
  if (party.state() == IBV_QPS_RESET || !party.receives.has_room()) return false;
  if (party.is_down() || !random_.percent(eagerness_)) return !party.is_down();
  party.consume();
  do {
    party.post_receive(random_.percent(plain_) ? 0 : random_.below(party.settings.area));
  } while (party.receives.has_room() && random_.percent(eagerness_));
  return true;
}

bool Scenario::post_requests(Session& session, uint32_t side) {
  Party& party = session.parties[side];
  Model& model = *session.models[side];
  if (requests_left_ == 0 || model.room() == 0 || party.state() < IBV_QPS_RTS ||
      party.qp->type == IBV_QPT_XRC_RECV || (party.is_down() && random_.percent(90))) {
    return false;
  }
  uint32_t count =
      std::min({random_.pick({0U, 0U, 1U, 1U, 2U, 5U, 24U}), requests_left_, model.room()});
  for (requests_left_ -= count; count != 0; --count) {
    const Request request = choose_request(session, side);
    ++tally_.opcodes[request.opcode];
    model.post(request);
  }
  ring(*party.qp);
  session.check(side);
  return true;
}

bool Scenario::change_state(Session& session, uint32_t side) {
  Party& party = session.parties[side];
  if (party.state() == IBV_QPS_INIT) {
    // Until then, it drops what its peer sends.
    world_.note_trouble(world_.now);
    if (random_.percent(80)) party.connect();
  } else if (party.state() == IBV_QPS_SQD) {
    if (!party.events.has(IBV_EVENT_SQ_DRAINED)) return false;
    require(!party.qp->requester.is_draining(), "SQ_DRAINED came early");
    if (random_.percent(50)) return true;
    party.events.clear(IBV_EVENT_SQ_DRAINED);
    session.models[side]->allow();
    party.move_to(IBV_QPS_RTS);
  } else if (party.is_down() || faults_.are_over() || requests_left_ == 0) {
    return false;
  } else if (random_.percent(mishaps_ * (party.qp->responder.is_in_message() ? 10 : 1))) {
    session.stop(side, random_.pick({Ending::kError, Ending::kReset, Ending::kDestroy}));
  } else if (party.binding == Binding::kFree && random_.percent(mishaps_)) {
    party.deregister();
    session.models[1 - side]->check_memory();
  } else if (random_.percent(pauses_)) {
    session.models[side]->hold_back();
    party.move_to(IBV_QPS_SQD);
  } else {
    return false;
  }
  session.check(side);
  return true;
}

// False if the application has nothing to do but wait.
bool Scenario::act(Session& session, uint32_t side) {
  bool is_busy = post_receives(session.parties[side]);
  is_busy |= post_requests(session, side);
  is_busy |= change_state(session, side);
  if (!session.is_broken() || !(session.is_idle() || random_.percent(mishaps_))) return is_busy;
  // An unreliable QP cannot tell an old connection's packets from new ones.
  if (!session.settings.is_reliable() && !world_.is_empty()) return is_busy;
  reconnect(session);
  return true;
}

void Scenario::reconnect(Session& session) {
  session.close();
  for (const auto& model : session.models) ++tally_.statuses[model->first_error];
  // Programs often use the same PSNs again, which is safe once the old packets have gone.
  if (!world_.is_empty()) {
    for (Psn& psn : session.settings.first_psn) psn = psn + (1 << 16);
  }
  session.open();
}

// Whatever went before, a message must now get through each way.
void Scenario::say_goodbye(Session& session) {
  if (session.is_broken()) reconnect(session);
  session.connect();
  for (uint32_t side = 0; side < (session.settings.type == IBV_QPT_XRC_SEND ? 1 : 2); ++side) {
    Party& to = session.parties[1 - side];
    if (to.receives.has_room()) to.post_receive();
    const uint32_t before = session.models[side]->messages_received;
    session.post(side, {});
    world_.settle();
    require(session.models[side]->messages_received == before + 1, "the last message was lost");
  }
}

void Scenario::run() {
  const Nanos deadline = world_.now + kDeadline;
  Nanos pause = 0;
  for (bool is_done = false; !is_done;) {
    require(world_.now < deadline, "the work is stuck, long after the faults have stopped");
    faults_.tick();
    bool is_busy = false;
    is_done = true;
    for (Session& session : world_.sessions) {
      for (const uint32_t side : {0U, 1U}) is_busy |= act(session, side);
      is_done &= requests_left_ == 0 && session.is_idle();
    }
    pause =
        is_busy ? random_.below(random_.pick({4, 30, 200}) * kMicrosecond) : 2 * pause + kLatency;
    world_.run_until(world_.now + std::min(pause, 20 * kMillisecond));
    pause = std::min(pause, kSecond);
  }
  faults_.end();
  world_.run_until(std::max(world_.now, world_.troubled_until));
  world_.settle();
  for (Session& session : world_.sessions) say_goodbye(session);
  world_.finish();
  for (const Node& node : world_.nodes) {
    for (const CounterField& field : kCounterFields) {
      tally_.counters.*field.member += node.counters.*field.member;
    }
  }
}

}  // namespace

void simulate(uint64_t seed, Tally& tally) { Scenario(seed, tally).run(); }

}  // namespace uroce::sim
