// MADs from a hostile peer, to a program that accepts whatever it is offered.
#include "host/cm/broker/datagram.h"
#include "tests/fuzz/cm_input.h"

namespace uroce::cm::rig {
namespace {

// A fuzzer cannot guess identifiers, so most MADs are edits of a sound answer to one of ours.
Mad next_mad(FuzzedDataProvider& input, const Machine& machine, const std::vector<Mad>& sent) {
  const auto ours = sent[input.ConsumeIntegralInRange<size_t>(0, sent.size() - 1)].as<Rtu>();
  const Be32 theirs(input.ConsumeIntegralInRange<uint32_t>(0, 3));
  const IpHeader ip(address_of(2), 1, machine.address);
  const Mad sound[] = {
      Mad(Req{
          .local_id = theirs, .service = {RDMA_PS_TCP, kFuzzedPort}, .mtu_byte = 0x30, .ip = ip}),
      Mad(SidrReq{.request_id = theirs, .service = {RDMA_PS_UDP, kFuzzedPort}, .ip = ip}),
      Mad(Mra{theirs, ours.local_id}),
      Mad(Rej{theirs, ours.local_id}),
      Mad(Rep{theirs, ours.local_id}),
      Mad(Rtu{theirs, ours.local_id}),
      Mad(Dreq{theirs, ours.local_id}),
      Mad(Drep{theirs, ours.local_id}),
      Mad(SidrRep{ours.local_id})};
  Mad mad = input.PickValueInArray(sound);
  for (int edits = input.ConsumeIntegralInRange(0, 8); edits > 0; --edits) {
    const auto offset = input.ConsumeIntegral<uint8_t>();
    writable_bytes_of(mad)[offset] = std::byte{input.ConsumeIntegral<uint8_t>()};
  }
  return mad;
}

void run_program(Process& process) {
  while (const auto event = process.next_event()) {
    process.ask<ib_uverbs_qp_attr>(UCMA_CMD_INIT_QP_ATTR,
                                   ucma_abi_init_qp_attr{.id = event->id, .qp_state = IBV_QPS_RTR});
    if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
      process.accept(event->id, 1, {.qp_num = 9, .valid = 1});
    } else if (event->event == RDMA_CM_EVENT_CONNECT_RESPONSE) {
      process.accept(event->id);
    } else {
      process.disconnect(event->id);
    }
  }
}

void fuzz(FuzzedDataProvider& input) {
  Machine machine(1, 1);
  std::vector<Mad> sent;
  machine.wire = [&](const Path&, const Mad& mad) {
    require(mad.is_valid());
    sent.push_back(mad);
  };
  Process& process = populate(machine);
  Nanos now = 0;
  while (input.remaining_bytes() > 0) {
    switch (input.ConsumeIntegralInRange(0, 7)) {
      case 0: machine.switchboard->advance(now += input.ConsumeIntegral<uint32_t>() * 4LL); break;
      case 1: run_program(process); break;
      case 2: machine.restart(now); break;
      case 3: {
        const auto bytes = input.ConsumeBytes<std::byte>(input.ConsumeIntegralInRange(0, 300));
        open_mad({.bytes = bytes}, machine.counters);
        break;
      }
      default:
        machine.switchboard->receive({machine.address, address_of(2), Le32(kIfindex)},
                                     next_mad(input, machine, sent));
    }
    machine.settle();
  }
  require_clean_end(machine, process, now);
}

}  // namespace
}  // namespace uroce::cm::rig

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider input(data, size);
  uroce::cm::rig::fuzz(input);
  return 0;
}
