// Holds memory and completions against what was posted.
#include <fmt/core.h>

#include "tests/sim/model.h"

namespace uroce::sim {
namespace {

bool same(const std::byte* first, const std::byte* second, size_t length) {
  return length == 0 || std::memcmp(first, second, length) == 0;
}

bool same(const Bytes& first, const Bytes& second) {
  return same(first.data(), second.data(), first.size());
}

bool window_is_open(const Party& owner) {
  return owner.node.keys.find_remote({owner.window, kPd, address_of(owner.area.data()), 1,
                                      IBV_ACCESS_REMOTE_READ, owner.number}) != nullptr;
}

}  // namespace

void Model::execute_next() {
  require(executed_ < std::min({posted(), limit_, first_flaw_}),
          "memory or a completion is not what the requests, once each and in order, would make");
  const Record& record = records_[executed_++];
  std::copy(record.effect.begin(), record.effect.end(), image_.begin() + record.offset);
}

// Whether the area is the image, but for some first part of the next write.
bool Model::is_within_next() const {
  if (executed_ >= std::min({posted(), limit_, first_flaw_}) || !records_[executed_].is_write()) {
    return false;
  }
  const Record& next = records_[executed_];
  const std::byte* area = to_.area.data();
  size_t landed = 0;
  // Data lands a packet at a time.
  for (const size_t mtu = settings_.mtu_bytes(); landed + mtu < next.length; landed += mtu) {
    if (!same(area + next.offset + landed, next.effect.data() + landed, mtu)) break;
  }
  const size_t end = next.offset + landed;
  return same(area, image_.data(), next.offset) &&
         same(area + end, image_.data() + end, image_.size() - end);
}

void Model::check_memory() {
  if (frozen_) return require(same(to_.area, *frozen_), "data landed after its QP or key had gone");
  if (settings_.is_reliable()) {
    while (!same(to_.area, image_) && !is_within_next()) execute_next();
  }
  require(
      !to_.events.has(IBV_EVENT_QP_ACCESS_ERR) || first_flaw_ != UINT32_MAX || !to_.is_registered,
      "a good request raised an access error");
  require(!to_.events.has(IBV_EVENT_QP_REQ_ERR), "a good request was found invalid");
  require(!to_.events.has(IBV_EVENT_QP_FATAL), "a QP failed by itself");
  if (to_.is_down() || !to_.is_registered) frozen_ = to_.area;
}

// A read may see the writes behind it, up to the first fence.
void Model::check_read(uint32_t index) const {
  const Record& read = records_[index];
  if (same(read.result, read.expected)) return;
  require(!read.is_atomic(), "an atomic returned the wrong value");
  for (uint32_t i = 0; i < read.length; ++i) {
    bool is_possible = read.result[i] == read.expected[i];
    for (uint32_t j = index + 1; !is_possible && j < posted() && !records_[j].is_fenced; ++j) {
      const uint32_t within = read.offset + i - records_[j].offset;
      is_possible =
          within < records_[j].effect.size() && records_[j].effect[within] == read.result[i];
    }
    require(is_possible, "a read returned the wrong data");
  }
}

void Model::check_success(uint32_t index) {
  const Record& record = records_[index];
  require(index < limit_, "a request began in SQD");
  if (record.opcode == UROCEDV_WQE_BIND_MW || record.opcode == UROCEDV_WQE_LOCAL_INV) {
    const bool binds = record.opcode == UROCEDV_WQE_BIND_MW;
    require(window_is_open(from_) == binds, "a bind or invalidation had no effect");
    from_.binding = binds ? Party::Binding::kBound : Party::Binding::kFree;
  }
  if (!settings_.is_reliable()) return;
  require(record.was_received == record.consumes_receive(), "a send succeeded but never arrived");
  check_read(index);
  while (executed_ <= index) execute_next();
  while (!same(to_.area, image_) && !is_within_next()) execute_next();
}

bool Model::is_excused(const Record& record, Status status) const {
  const Nanos timeout = settings_.ack_timeout();
  switch (status) {
    case UROCEDV_CQE_LOC_PROT_ERR: return record.flaw == Flaw::kLocalKey;
    case UROCEDV_CQE_REM_ACCESS_ERR: return record.flaw == Flaw::kRemoteKey || !to_.is_registered;
    case UROCEDV_CQE_RNR_RETRY_EXC_ERR:
      return record.consumes_receive() && settings_.rnr_retries != 7;
    case UROCEDV_CQE_RETRY_EXC_ERR:
      // The specification allows up to four timeouts for one to be noticed.
      return network_.now - record.posted_at >= (settings_.retries + 1) * timeout &&
             (to_.is_down() || network_.now < network_.troubled_until + 3 * timeout);
    case UROCEDV_CQE_WR_FLUSH_ERR:
      return from_.was_stopped || from_.events.has(IBV_EVENT_QP_ACCESS_ERR);
    default: return false;
  }
}

void Model::on_send_completion(const Cqe& cqe) {
  require(cqe.index >= completed_ && cqe.index < posted(), "a completion is doubled or stray");
  const bool has_failed = first_error != UROCEDV_CQE_SUCCESS;
  for (; completed_ < cqe.index; ++completed_) {
    require(!records_[completed_].is_signaled && !has_failed, "a completion is missing");
    check_success(completed_);
  }
  const Record& record = records_[completed_++];
  require(cqe.opcode == record.opcode, "a completion has the wrong opcode");
  if (has_failed) {
    require(cqe.status == UROCEDV_CQE_WR_FLUSH_ERR, "a request after an error was not flushed");
  } else if (cqe.status == UROCEDV_CQE_SUCCESS) {
    require(record.is_signaled, "an unsignalled request has a completion");
    require(cqe.length == record.length, "a completion has the wrong length");
    check_success(cqe.index);
  } else {
    first_error = cqe.status;
    require(from_.is_down(), "a QP lives on after an error");
    if (is_excused(record, cqe.status)) return;
    throw std::logic_error(fmt::format("request {} has status {} for no reason", cqe.index,
                                       static_cast<int>(cqe.status)));
  }
}

void Model::check_finished() {
  for (; completed_ < posted(); ++completed_) {
    require(!records_[completed_].is_signaled && first_error == UROCEDV_CQE_SUCCESS,
            "a request never completed");
    check_success(completed_);
  }
}

bool Model::matches(const Record& record, const Cqe& cqe, const Bytes& buffer) const {
  const uint32_t header = settings_.type == IBV_QPT_UD ? kGrhSize : 0;
  const std::byte* data = record.is_write() ? &to_.area[record.offset] : &buffer[header];
  return cqe.opcode == record.opcode && cqe.length == header + record.length &&
         (!record.has_immediate() || cqe.immediate == record.immediate) &&
         same(data, payload(record).data(), record.length);
}

void Model::on_receive_completion(const Cqe& cqe) {
  auto& buffers = to_.receives.buffers;
  require(buffers.contains(cqe.index), "a receive completed twice");
  require(to_.uses_srq || buffers.begin()->first == cqe.index, "a receive completed out of turn");
  const Bytes buffer = std::move(buffers.extract(cqe.index).mapped());
  if (cqe.status != UROCEDV_CQE_SUCCESS) {
    return require(cqe.status == UROCEDV_CQE_WR_FLUSH_ERR && to_.is_down(), "a receive failed");
  }
  require(!to_.is_down(), "a QP that is down received a message");
  ++messages_received;
  if (!settings_.is_reliable()) {
    return require(std::any_of(records_.begin(), records_.end(),
                               [&](const Record& sent) { return matches(sent, cqe, buffer); }),
                   "a message arrived that was never sent");
  }
  while (next_message_ < posted() && !records_[next_message_].consumes_receive()) ++next_message_;
  require(next_message_ < posted() && matches(records_[next_message_], cqe, buffer),
          "a message is doubled, out of order or corrupt");
  Record& record = records_[next_message_++];
  record.was_received = true;
  while (executed_ < next_message_) execute_next();
  require(executed_ == next_message_ && same(to_.area, image_), "a message passed another request");
  if (record.opcode == UROCEDV_WQE_SEND_INV) {
    require(!window_is_open(to_), "a send did not invalidate its key");
    to_.binding = Party::Binding::kFree;
  }
}

}  // namespace uroce::sim
