// Commands that no librdmacm would write, and records that no client would send to the broker.
#include <cstring>

#include "tests/fuzz/cm_input.h"

namespace uroce::cm::rig {
namespace {

// Where a command keeps the pointer for its reply, if it has one.
std::optional<size_t> reply_pointer(uint32_t code) {
  switch (code) {
    case UCMA_CMD_CREATE_ID: return offsetof(ucma_abi_create_id, response);
    case UCMA_CMD_DESTROY_ID:
    case UCMA_CMD_QUERY_ROUTE:
    case UCMA_CMD_INIT_QP_ATTR:
    case UCMA_CMD_GET_EVENT:
    case UCMA_CMD_JOIN_IP_MCAST:
    case UCMA_CMD_LEAVE_MCAST:
    case UCMA_CMD_MIGRATE_ID:
    case UCMA_CMD_QUERY:
    case UCMA_CMD_JOIN_MCAST: return sizeof(ucma_abi_cmd_hdr);
    default: return std::nullopt;
  }
}

template <typename T>
void put(std::vector<std::byte>& bytes, size_t offset, const T& value) {
  if (offset + sizeof value <= bytes.size()) std::memcpy(&bytes[offset], &value, sizeof value);
}

uint64_t address(const std::vector<std::byte>& buffer) {
  return reinterpret_cast<uintptr_t>(buffer.data());
}

// Mostly zeros, with the few words that matter. Pointers are sound, and their buffers exact.
void run_command(FuzzedDataProvider& input, Process& process) {
  const auto size = input.ConsumeBool() ? 320U : input.ConsumeIntegralInRange(0U, 320U);
  std::vector<std::byte> bytes(size);
  for (int edits = input.ConsumeIntegralInRange(0, 6); edits > 0; --edits) {
    const size_t offset = 4 * input.ConsumeIntegralInRange<size_t>(2, 80);
    switch (input.ConsumeIntegralInRange(0, 3)) {
      case 0: put(bytes, offset, input.ConsumeIntegral<uint32_t>()); break;
      case 1: put(bytes, offset, input.ConsumeIntegralInRange(0U, 12U)); break;
      case 2: put(bytes, offset, kFirstPassiveId + input.ConsumeIntegralInRange(0U, 3U)); break;
      default:
        sockaddr_in6 peer{};
        const Gid choices[] = {address_of(1), address_of(2), {}, wildcard(true), {{0xff}}};
        Endpoint::of(input.PickValueInArray(choices), kFuzzedPort).store(&peer);
        put(bytes, offset, peer);
    }
  }
  const auto code = input.ConsumeIntegralInRange<uint32_t>(0, UCMA_CMD_JOIN_MCAST + 1);
  std::vector<std::byte> buffer(input.ConsumeIntegralInRange(1, 400));
  put(bytes, 0,
      ucma_abi_cmd_hdr{code, static_cast<uint16_t>(size - sizeof(ucma_abi_cmd_hdr)),
                       static_cast<uint16_t>(buffer.size())});
  if (const auto offset = reply_pointer(code)) put(bytes, *offset, address(buffer));
  if (code == UCMA_CMD_SET_OPTION) {
    input.ConsumeData(buffer.data(), std::min<size_t>(buffer.size(), 4));
    put(bytes, offsetof(ucma_abi_set_option, optval), address(buffer));
    put(bytes, offsetof(ucma_abi_set_option, optlen), static_cast<uint32_t>(buffer.size()));
  }
  process.execute(bytes, kChannel + input.ConsumeIntegralInRange(0, 1));
}

void send_record(FuzzedDataProvider& input, Machine& machine, const Process& rogue) {
  Record record(Kind{input.ConsumeIntegralInRange(0U, 16U)}, input.ConsumeIntegralInRange(0U, 3U));
  for (int edits = input.ConsumeIntegralInRange(0, 8); edits > 0; --edits) {
    const auto offset = input.ConsumeIntegralInRange<size_t>(8, sizeof record - 1);
    writable_bytes_of(record)[offset] = std::byte{input.ConsumeIntegral<uint8_t>()};
  }
  machine.switchboard->obey(rogue.session, record);
}

void fuzz(FuzzedDataProvider& input) {
  Machine machine(1, 1);
  Process& process = populate(machine);
  Process& rogue = machine.spawn();
  Nanos now = 0;
  while (input.remaining_bytes() > 0) {
    switch (input.ConsumeIntegralInRange(0, 15)) {
      case 0: machine.switchboard->advance(now += input.ConsumeIntegral<uint32_t>() * 4LL); break;
      case 1: machine.restart(now); break;
      case 2: process.client.close_channel(kChannel + input.ConsumeIntegralInRange(0, 1)); break;
      case 3: send_record(input, machine, rogue); break;
      case 4:
      case 5: machine.settle(); break;
      default: run_command(input, process);
    }
    require(process.readable.contains(kChannel) == process.client.has_events(kChannel));
  }
  machine.kill(rogue);
  require_clean_end(machine, process, now);
}

}  // namespace
}  // namespace uroce::cm::rig

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider input(data, size);
  uroce::cm::rig::fuzz(input);
  return 0;
}
