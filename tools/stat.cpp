// `uroce stat`: gathers reports from the broker.
#include <fcntl.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "host/client/connection.h"
#include "host/protocol/topology.h"
#include "tools/commands.h"
#include "tools/report.h"

namespace uroce::tools {
namespace {

std::string_view name_of(ibv_qp_type type) {
  switch (type) {
    case IBV_QPT_RC: return "RC";
    case IBV_QPT_UC: return "UC";
    case IBV_QPT_UD: return "UD";
    case IBV_QPT_XRC_SEND: return "XRC_SEND";
    case IBV_QPT_XRC_RECV: return "XRC_RECV";
    default: return "?";
  }
}

std::string_view name_of(ibv_qp_state state) {
  constexpr std::string_view kNames[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR", "?"};
  return kNames[std::min(state, IBV_QPS_UNKNOWN)];
}

std::string_view name_of(device::LinkKind link) {
  if (link == device::LinkKind::kSharedMemory) return "shm";
  return link == device::LinkKind::kWire ? "wire" : "none";
}

std::string command_of(pid_t pid) {
  const Fd file(open(fmt::format("/proc/{}/comm", pid).c_str(), O_RDONLY | O_CLOEXEC));
  char name[64];
  const ssize_t size = read(file.get(), name, sizeof name);
  return size > 1 ? std::string(name, size - 1) : "?";
}

Report::Process describe(const host::Census::Process& process) {
  const device::Snapshot snapshot = process.snapshot.value_or(device::Snapshot{});
  Report::Process result{
      process.pid, command_of(process.pid),         process.netdevs, process.snapshot.has_value(),
      {},          host::by_name(snapshot.counters)};
  for (const device::QpSnapshot& qp : snapshot.qps) {
    result.qps.push_back({qp, fmt::format("{}{}", host::kDevicePrefix, qp.port), name_of(qp.type),
                          name_of(qp.state), name_of(qp.link)});
  }
  return result;
}

Report describe(const host::Census& census) {
  Report report{.broker = census.broker,
                .exited = host::by_name(census.exited),
                .broker_counters = census.broker_counters,
                .cm_counters = census.cm_counters};
  device::Counters totals = census.exited;
  for (const host::Census::Process& process : census.processes) {
    report.processes.push_back(describe(process));
    if (process.snapshot) host::add(totals, process.snapshot->counters);
  }
  std::ranges::sort(report.processes, {}, &Report::Process::pid);
  report.totals = host::by_name(totals);
  return report;
}

// Watching keeps a broker, so that the totals of programs which come and go add up.
class Source {
 public:
  Source(const host::Settings& settings, bool watching)
      : settings_(settings), watching_(watching) {}

  Report take() {
    return host::outlasting_broker([&] {
      std::optional<host::Connection> broker = std::exchange(broker_, {});
      if (!broker) broker = host::Connection::find(settings_);
      if (!broker && watching_) broker = host::Connection::open(host::Role::kTool, settings_);
      if (!broker) return describe(host::Census{});
      Report report = describe(host::Census::decode(broker->call(host::Kind::kCensus).body));
      broker_ = std::move(broker);
      return report;
    });
  }

 private:
  const host::Settings& settings_;
  bool watching_;
  std::optional<host::Connection> broker_;
};

// A total falls when a process stops answering, or the broker is replaced.
host::NamedCounters rates(const Report& before, const Report& after, Nanos elapsed) {
  host::NamedCounters result = after.totals;
  for (size_t i = 0; i < result.size(); ++i) {
    uint64_t& value = result[i].second;
    const uint64_t growth = value - std::min(value, before.totals[i].second);
    value = std::llround(static_cast<double>(growth) * kSecond / static_cast<double>(elapsed));
  }
  return result;
}

void print(const Report& report, const StatOptions& options) {
  if (options.watch && !options.json)
    fmt::print("{}", isatty(STDOUT_FILENO) ? "\033[H\033[J" : "\n");
  fmt::print("{}", options.json ? as_json(report) : as_text(report));
  checked(std::fflush(stdout), "write the report");
}

}  // namespace

int show_stat(const host::Settings& settings, const StatOptions& options) {
  Source source(settings, options.watch);
  Nanos taken = monotonic_now();
  Report report = source.take();
  if (!options.watch) print(report, options);
  for (uint64_t shown = 0; options.watch && (options.count == 0 || shown < options.count);
       ++shown) {
    const timespec interval = to_timespec(options.interval);
    nanosleep(&interval, nullptr);
    const Nanos before = std::exchange(taken, monotonic_now());
    Report next = source.take();
    next.rates = rates(report, next, std::max<Nanos>(taken - before, 1));
    report = std::move(next);
    print(report, options);
  }
  return 0;
}

}  // namespace uroce::tools
