#include <nlohmann/json.hpp>

#include "tools/report.h"

namespace uroce::tools {
namespace {

using Json = nlohmann::json;

Json encode(const host::NamedCounters& counters) {
  Json result = Json::object();
  for (const auto& [name, value] : counters) result[name] = value;
  return result;
}

Json encode(const Report::Qp& entry) {
  const device::QpSnapshot& qp = entry.snapshot;
  const bool connected = !qp.peer.is_zero();
  return {{"number", raw(qp.number)},
          {"device", entry.device},
          {"type", entry.type},
          {"state", entry.state},
          {"link", entry.link},
          {"peer", connected ? Json(qp.peer.text()) : Json()},
          {"peer_number", connected ? Json(raw(qp.peer_number)) : Json()},
          {"sends_queued", qp.sends_queued},
          {"send_capacity", qp.send_capacity},
          {"receives_queued", qp.receives_queued},
          {"receive_capacity", qp.receive_capacity}};
}

Json encode(const Report::Process& process) {
  Json qps = Json::array();
  for (const Report::Qp& qp : process.qps) qps.push_back(encode(qp));
  return {{"pid", process.pid},         {"command", process.command},
          {"netdevs", process.netdevs}, {"answered", process.answered},
          {"qps", std::move(qps)},      {"counters", encode(process.counters)}};
}

}  // namespace

std::string as_json(const Report& report) {
  Json result{{"broker_pid", report.broker != 0 ? Json(report.broker) : Json()},
              {"processes", Json::array()},
              {"exited", encode(report.exited)},
              {"totals", encode(report.totals)},
              {"broker", encode(report.broker_counters)},
              {"cm", encode(report.cm_counters)}};
  for (const Report::Process& process : report.processes) {
    result["processes"].push_back(encode(process));
  }
  if (!report.rates.empty()) result["rates"] = encode(report.rates);
  return result.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace uroce::tools
