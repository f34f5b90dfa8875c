#include "tests/sim/session.h"

namespace uroce::sim {
namespace {

// A larger area is compared only at completions.
constexpr uint32_t kSmallArea = 16 << 10;

}  // namespace

Session::Session(Network& network, uint32_t pair, const Settings& chosen)
    : settings(chosen),
      parties{Party(network.nodes[0], pair, settings), Party(network.nodes[1], pair, settings)},
      network_(network) {
  open();
}

void Session::open() {
  for (const uint32_t side : {0U, 1U}) {
    Party& party = parties[side];
    party.open();
    party.renew_keys();
    party.was_stopped = false;
    models[side].emplace(network_, party, parties[1 - side]);
  }
}

void Session::connect() {
  for (Party& party : parties) {
    if (party.state() == IBV_QPS_INIT) party.connect();
  }
}

void Session::post(uint32_t side, const Request& request) {
  models[side]->post(request);
  ring(*parties[side].qp);
  check(side);
}

void Session::stop(uint32_t side, Ending ending) {
  Party& party = parties[side];
  party.was_stopped = true;
  if (ending == Ending::kDestroy) {
    party.destroy();
  } else {
    party.move_to(ending == Ending::kError ? IBV_QPS_ERR : IBV_QPS_RESET);
  }
  check(side);
  models[1 - side]->check_memory();
}

void Session::close() {
  for (const uint32_t side : {0U, 1U}) {
    Party& party = parties[side];
    if (party.state() == IBV_QPS_RESET) continue;
    stop(side, Ending::kError);
    models[side]->check_finished();
    require(party.uses_srq || party.receives.buffers.empty(), "a receive was never flushed");
    require(party.uses_srq == party.events.has(IBV_EVENT_QP_LAST_WQE_REACHED),
            "the last WQE of an SRQ was not announced");
    stop(side, Ending::kReset);
  }
  for (auto& model : models) model->check_memory();
}

void Session::check(uint32_t side) {
  while (const auto cqe = parties[side].peek()) {
    if (cqe->is_recv) {
      models[1 - side]->on_receive_completion(*cqe);
    } else {
      require(parties[side].state() != IBV_QPS_RESET, "a request completed after a reset");
      models[side]->on_send_completion(*cqe);
    }
  }
}

bool Session::is_idle() const {
  return std::all_of(parties.begin(), parties.end(), [](const Party& party) {
    return party.is_down() || (party.qp->requester.queued() == 0 && party.state() == IBV_QPS_RTS);
  });
}

World::World(Medium medium, uint64_t seed, uint32_t window_bytes)
    : Network(medium, seed, window_bytes) {
  for (const uint32_t side : {0U, 1U}) {
    nodes[side].after_delivery = [this, side](Qpn number) {
      Session& session = sessions[index_of(number)];
      session.check(side);
      if (session.settings.area <= kSmallArea) session.models[1 - side]->check_memory();
    };
  }
  after_turn = [this] {
    for (Session& session : sessions) {
      for (const uint32_t side : {0U, 1U}) session.check(side);
    }
  };
}

Session& World::add(const Settings& settings) {
  return sessions.emplace_back(*this, static_cast<uint32_t>(sessions.size()), settings);
}

void World::finish() {
  settle();
  for (const Node& node : nodes) {
    const Window* window = node.link->window;
    require(window == nullptr || window->in_flight() == 0, "an idle link's window is not empty");
  }
  for (Session& session : sessions) session.close();
  for (const Node& node : nodes) {
    require(node.shared.buffers.size() == node.srq.queue.waiting(), "an SRQ lost a receive");
    require(!node.events.has(IBV_EVENT_CQ_ERR), "there were more completions than requests");
  }
}

}  // namespace uroce::sim
