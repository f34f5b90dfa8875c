#include <fmt/core.h>

#include "tools/report.h"

namespace uroce::tools {
namespace {

// Only those that are not zero, or nothing if all are.
std::string counter_table(std::string_view title, const host::NamedCounters& counters) {
  std::string text;
  for (const auto& [name, value] : counters) {
    if (value != 0) text += fmt::format("  {:<24} {:>14}\n", name, value);
  }
  return text.empty() ? text : fmt::format("{}{}", title, text);
}

std::string qp_table(const std::vector<Report::Qp>& qps) {
  constexpr std::string_view kRow = "  {:<8} {:<7} {:<8} {:<5} {:<4} {:>11} {:>11}  {}\n";
  if (qps.empty()) return "  no QPs\n";
  std::string text =
      fmt::format(kRow, "QP", "DEVICE", "TYPE", "STATE", "LINK", "SEND", "RECV", "PEER");
  for (const auto& [qp, device, type, state, link] : qps) {
    text += fmt::format(kRow, fmt::format("{:#08x}", raw(qp.number)), device, type, state, link,
                        fmt::format("{}/{}", qp.sends_queued, qp.send_capacity),
                        fmt::format("{}/{}", qp.receives_queued, qp.receive_capacity),
                        qp.peer.is_zero()
                            ? "-"
                            : fmt::format("{:#08x} at {}", raw(qp.peer_number), qp.peer.text()));
  }
  return text;
}

std::string process_section(const Report::Process& process) {
  std::string text = fmt::format("Process {} ({})", process.pid, process.command);
  for (const std::string& netdev : process.netdevs) text += " --netdev " + netdev;
  if (!process.answered) return text + "\n  does not answer; it may be stopped\n";
  return text + '\n' + qp_table(process.qps) + counter_table("", process.counters);
}

}  // namespace

std::string as_text(const Report& report) {
  std::string text;
  for (const Report::Process& process : report.processes) text += process_section(process);
  if (text.empty())
    text = "No process of this user has the device open in this network namespace.\n";
  text += counter_table("Totals, with processes that have exited\n", report.totals);
  text += counter_table("Connection manager\n", report.cm_counters);
  text +=
      counter_table(fmt::format("Broker (process {})\n", report.broker), report.broker_counters);
  return text + counter_table("Rates, each second\n", report.rates);
}

}  // namespace uroce::tools
