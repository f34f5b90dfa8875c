#include "host/protocol/census.h"

namespace uroce::host {
namespace {

struct QpRecord {
  Gid peer;
  Le32 number;
  Le32 peer_number;
  Le32 sends_queued;
  Le32 send_capacity;
  Le32 receives_queued;
  Le32 receive_capacity;
  Le32 port;
  uint8_t type;
  uint8_t state;
  device::LinkKind link;
  uint8_t padding;
};
static_assert(sizeof(QpRecord) == 48);

QpRecord to_record(const device::QpSnapshot& qp) {
  return {qp.peer,
          Le32(raw(qp.number)),
          Le32(raw(qp.peer_number)),
          Le32(qp.sends_queued),
          Le32(qp.send_capacity),
          Le32(qp.receives_queued),
          Le32(qp.receive_capacity),
          Le32(qp.port),
          static_cast<uint8_t>(qp.type),
          static_cast<uint8_t>(qp.state),
          qp.link,
          0};
}

device::QpSnapshot from_record(const QpRecord& qp) {
  return {.number = Qpn{qp.number.get()},
          .port = qp.port.get(),
          .type = static_cast<ibv_qp_type>(qp.type),
          .state = qp.state < IBV_QPS_UNKNOWN ? ibv_qp_state(qp.state) : IBV_QPS_UNKNOWN,
          .peer = qp.peer,
          .peer_number = Qpn{qp.peer_number.get()},
          .link = qp.link,
          .sends_queued = qp.sends_queued.get(),
          .send_capacity = qp.send_capacity.get(),
          .receives_queued = qp.receives_queued.get(),
          .receive_capacity = qp.receive_capacity.get()};
}

void write_named(Writer& out, const NamedCounters& counters) {
  out.number(counters.size());
  for (const auto& [name, value] : counters) out.text(name).number(value);
}

NamedCounters read_named(Reader& in) {
  NamedCounters counters;
  for (uint64_t left = in.number(); left > 0; --left) counters.push_back({in.text(), in.number()});
  return counters;
}

// They go by name, so that builds which count different things still agree on the rest.
device::Counters read_counters(Reader& in) {
  device::Counters counters;
  for (const auto& [name, value] : read_named(in)) {
    for (const auto& field : device::kCounterFields) {
      if (field.name == name) counters.*field.member = value;
    }
  }
  return counters;
}

}  // namespace

void write_snapshot(Writer& out, const device::Snapshot& snapshot) {
  std::vector<QpRecord> qps;
  for (const device::QpSnapshot& qp : snapshot.qps) qps.push_back(to_record(qp));
  write_named(out.array(qps), by_name(snapshot.counters));
}

device::Snapshot read_snapshot(Reader& in) {
  device::Snapshot snapshot;
  for (const QpRecord& qp : in.array<QpRecord>()) snapshot.qps.push_back(from_record(qp));
  snapshot.counters = read_counters(in);
  return snapshot;
}

NamedCounters by_name(const device::Counters& counters) {
  NamedCounters named;
  for (const auto& field : device::kCounterFields)
    named.emplace_back(field.name, counters.*field.member);
  return named;
}

void add(device::Counters& total, const device::Counters& part) {
  for (const auto& field : device::kCounterFields) total.*field.member += part.*field.member;
}

Writer Census::encode() const {
  Writer out;
  out.number(broker).number(processes.size());
  for (const Process& process : processes) {
    out.number(process.pid).texts(process.netdevs).number(process.snapshot.has_value());
    if (process.snapshot) write_snapshot(out, *process.snapshot);
  }
  write_named(out, by_name(exited));
  write_named(out, broker_counters);
  write_named(out, cm_counters);
  return out;
}

Census Census::decode(const Bytes& body) {
  Reader in(body);
  Census census{.broker = static_cast<pid_t>(in.number())};
  for (uint64_t left = in.number(); left > 0; --left) {
    Process process{.pid = static_cast<pid_t>(in.number()), .netdevs = in.texts()};
    if (in.number() != 0) process.snapshot = read_snapshot(in);
    census.processes.push_back(std::move(process));
  }
  census.exited = read_counters(in);
  census.broker_counters = read_named(in);
  census.cm_counters = read_named(in);
  return census;
}

}  // namespace uroce::host
