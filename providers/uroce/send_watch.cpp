#include "providers/uroce/send_watch.h"

#include <algorithm>
#include <array>
#include <span>
#include <string_view>

#include "device/core/guarded.h"
#include "providers/uroce/driver.h"
#include "providers/uroce/warnings.h"

namespace uroce::provider {
namespace {

bool reads_buffers(const urocedv_send_wqe& wqe) {
  switch (urocedv_send_wqe_opcode(&wqe)) {
    case UROCEDV_WQE_SEND:
    case UROCEDV_WQE_SEND_IMM:
    case UROCEDV_WQE_SEND_INV:
    case UROCEDV_WQE_WRITE:
    case UROCEDV_WQE_WRITE_IMM: return urocedv_send_wqe_is_inline(&wqe) == 0;
    default: return false;
  }
}

// False if the memory is gone.
bool mix(size_t& hash, const std::byte* memory, size_t length) {
  std::array<char, 4096> chunk;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  for (size_t done = 0; done < length; done += chunk.size()) {
    const size_t size = std::min(chunk.size(), length - done);
    if (!device::guarded_copy(chunk.data(), memory + done, size)) return false;
    hash = hash * 31 + std::hash<std::string_view>{}({chunk.data(), size});
  }
  return true;
}

}  // namespace

SendWatch::SendWatch(const Qp& qp) : qp_(qp), digests_(qp.send.ring.count) {}

std::optional<size_t> SendWatch::digest(uint32_t index) const {
  const auto& wqe = qp_.send.ring.at<urocedv_send_wqe>(index);
  if (!reads_buffers(wqe)) return std::nullopt;
  size_t hash = 0;
  const std::span segments(reinterpret_cast<const urocedv_data_seg*>(&wqe + 1),
                           std::min(urocedv_send_wqe_segments(&wqe), qp_.send.max_sge));
  for (const urocedv_data_seg& segment : segments) {
    const uint32_t length = urocedv_from_le32(segment.length);
    const auto region =
        context_of(qp_.context).driver.regions.find(urocedv_from_le32(segment.lkey));
    if (!region) return std::nullopt;
    const std::byte* memory = translate(*region, urocedv_from_le64(segment.addr), length);
    if (memory == nullptr || !mix(hash, memory, length)) return std::nullopt;
  }
  return hash;
}

void SendWatch::posting(uint32_t end) noexcept {
  for (uint32_t index = qp_.send.ring.index(); index != end; ++index) {
    digests_[index % digests_.size()] = digest(index);
    const auto& wqe = qp_.send.ring.at<urocedv_send_wqe>(index);
    unsignaled_ = urocedv_send_wqe_signaled(&wqe) != 0 ? 0 : unsignaled_ + 1;
    if (unsignaled_ == qp_.send.requested && !std::exchange(warned_of_unsignaled_, true)) {
      warn(
          "QP {:#x} has filled its max_send_wr of {} with unsignalled requests. Only the "
          "completion of a signalled one frees their room",
          qp_.qp_num, unsignaled_);
    }
  }
}

void SendWatch::completed(uint32_t end) noexcept {
  for (uint32_t index = qp_.send.completed; index != end && !warned_of_change_; ++index) {
    const size_t slot = index % digests_.size();
    const auto posted = std::exchange(digests_[slot], std::nullopt);
    if (!posted) continue;
    const auto now = digest(index);
    if (now == posted) continue;
    warned_of_change_ = true;
    warn(
        "the send buffer of wr_id {} on QP {:#x} was {} before its completion was polled. The "
        "device may read it until then",
        qp_.send.wr_ids[slot], qp_.qp_num, now ? "changed" : "deregistered or unmapped");
  }
}

}  // namespace uroce::provider
