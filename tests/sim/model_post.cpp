// Works out what a request will do, and writes its WQE.
#include "tests/sim/model.h"

namespace uroce::sim {
namespace {

constexpr size_t kNoiseSize = 512 << 10;

uint64_t word_at(const std::byte* bytes) {
  uint64_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

Key spoiled(Key key, bool spoil) { return Key{raw(key) ^ (spoil ? 0x80 : 0)}; }

}  // namespace

std::span<const std::byte> noise() {
  static const Bytes bytes = [] {
    Bytes made(kNoiseSize);
    Random random(0);
    for (std::byte& byte : made) byte = static_cast<std::byte>(random.next());
    return made;
  }();
  return bytes;
}

Party::Party(Node& owner, uint32_t pair, const Settings& chosen)
    : End(owner, pair, chosen),
      area(noise().end() - settings.area, noise().end()),
      any_memory(node.add_region({kPd, nullptr, 0, SIZE_MAX, IBV_ACCESS_LOCAL_WRITE})),
      region(node.add_region({})),
      window(node.add_window(IBV_MW_TYPE_2)) {}

void Party::renew_keys() {
  node.keys.invalidate(Key{node.keys.record(window).key.get()}, kPd, {});
  node.keys.set_region(region,
                       {kPd, area.data(), address_of(area.data()), area.size(), kAllRights});
  binding = Binding::kFree;
  is_registered = true;
}

void Party::deregister() {
  node.keys.withdraw(region);
  binding = Binding::kChanging;
  is_registered = false;
}

void Party::post_receive(uint32_t cut) { receives.post(any_memory, settings.area + kGrhSize, cut); }

Model::Model(const Network& network, Party& from, Party& to)
    : network_(network),
      from_(from),
      to_(to),
      settings_(from.settings),
      planned_(to.area),
      image_(to.area) {}

std::span<const std::byte> Model::payload(const Request& request) const {
  return noise().subspan(request.source, request.length);
}

void Model::post(const Request& request) {
  if (request.flaw != Flaw::kNone) first_flaw_ = std::min(first_flaw_, posted());
  Record& record = records_.emplace_back(Record{request, network_.now, 0x01020304 + posted()});
  if (request.opcode == UROCEDV_WQE_BIND_MW || request.opcode == UROCEDV_WQE_LOCAL_INV) {
    if (request.opcode == UROCEDV_WQE_BIND_MW) {
      from_.window = Key{(raw(from_.window) & ~0xffU) | ((raw(from_.window) + 1) & 0xff)};
    }
    record.immediate = raw(from_.window);
    from_.binding = Party::Binding::kChanging;
  } else if (request.opcode == UROCEDV_WQE_SEND_INV) {
    record.immediate = raw(to_.window);
    to_.binding = Party::Binding::kChanging;
  } else if (request.uses_window) {
    to_.binding = Party::Binding::kInUse;
  }
  // Global visibility, of a range.
  if (request.opcode == UROCEDV_WQE_FLUSH) record.immediate = 1;
  write_wqe(record, plan(record));
  from_.sends.set_index(posted());
}

urocedv_atomic_seg Model::plan(Record& record) {
  std::byte* place = planned_.data() + record.offset;
  if (record.is_atomic() || record.opcode == UROCEDV_WQE_READ) {
    record.expected.assign(place, place + record.length);
    record.result.resize(record.length);
  }
  urocedv_atomic_seg operands{};
  if (record.is_atomic()) {
    const uint64_t old = word_at(place);
    const uint64_t operand = word_at(payload(record).data());
    operands = {urocedv_to_le64(operand), urocedv_to_le64(record.compares_equal ? old : ~old)};
    const uint64_t swapped = record.compares_equal ? operand : old;
    const uint64_t value = record.opcode == UROCEDV_WQE_FETCH_ADD ? old + operand : swapped;
    record.effect.resize(sizeof value);
    std::memcpy(record.effect.data(), &value, sizeof value);
  } else if (record.is_write() || record.opcode == UROCEDV_WQE_ATOMIC_WRITE) {
    record.effect.assign(payload(record).begin(), payload(record).end());
  }
  std::copy(record.effect.begin(), record.effect.end(), place);
  return operands;
}

void Model::write_wqe(const Record& record, const urocedv_atomic_seg& operands) {
  auto& wqe = from_.sends.at<urocedv_send_wqe>(posted() - 1);
  const Key remote =
      spoiled(record.uses_window ? to_.window : to_.region, record.flaw == Flaw::kRemoteKey);
  const uint32_t segment_count = record.is_atomic() || record.cut == record.length ? 1 : 2;
  wqe = {.control = urocedv_to_le32(urocedv_send_wqe_opcode_bits(record.opcode) |
                                    urocedv_send_wqe_fence_bits(record.is_fenced ? 1 : 0) |
                                    urocedv_send_wqe_signaled_bits(record.is_signaled ? 1 : 0) |
                                    urocedv_send_wqe_is_inline_bits(record.is_inline ? 1 : 0) |
                                    urocedv_send_wqe_segments_bits(segment_count)),
         .length = urocedv_to_le32(record.length),
         .immediate = urocedv_to_le32(record.immediate),
         .key = urocedv_to_le32(settings_.type == IBV_QPT_UD ? kQkey : raw(remote)),
         .remote_addr = urocedv_to_le64(address_of(to_.area.data()) + record.offset),
         .target = urocedv_to_le32(raw(to_.number))};
  const Key local = spoiled(from_.any_memory, record.flaw == Flaw::kLocalKey);
  const uint64_t start =
      address_of(record.result.empty() ? payload(record).data() : record.result.data());
  auto* segments = reinterpret_cast<urocedv_data_seg*>(&wqe + 1);
  if (record.opcode == UROCEDV_WQE_BIND_MW) {
    wqe.key = wqe.immediate;
    *reinterpret_cast<urocedv_bind_seg*>(segments) = {
        urocedv_to_le64(address_of(from_.area.data())), urocedv_to_le64(from_.area.size()),
        urocedv_to_le32(raw(from_.region)), wqe.immediate, urocedv_to_le32(kRemoteRights)};
  } else if (record.is_inline) {
    std::memcpy(static_cast<void*>(segments), payload(record).data(), record.length);
  } else if (record.is_atomic()) {
    *reinterpret_cast<urocedv_atomic_seg*>(segments) = operands;
    segments[1] = segment(local, start, record.length);
  } else {
    segments[0] = segment(local, start, record.cut);
    segments[1] = segment(local, start + record.cut, record.length - record.cut);
  }
}

}  // namespace uroce::sim
