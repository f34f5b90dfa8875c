#include "device/tap/pcap_encoder.h"

#include <dlfcn.h>
#include <pcap/pcap.h>

#include <cerrno>
#include <ctime>

#include "common/error.h"

namespace uroce::device {
namespace {

constexpr int kSnapshotLength = 0xffff;

void* load_library() {
  // Debian's name for it, then everyone else's.
  for (const char* name : {"libpcap.so.0.8", "libpcap.so.1"}) {
    if (void* library = dlopen(name, RTLD_NOW | RTLD_LOCAL)) return library;
  }
  throw SetupError(ELIBACC, "--capture needs libpcap; install libpcap0.8, or libpcap on Fedora");
}

struct Libpcap {
  void* library = load_library();
#define UROCE_IMPORT(name)      \
  decltype(&pcap_##name) name = \
      reinterpret_cast<decltype(&pcap_##name)>(dlsym(library, "pcap_" #name))
  UROCE_IMPORT(open_dead_with_tstamp_precision);
  UROCE_IMPORT(close);
  UROCE_IMPORT(dump_fopen);
  UROCE_IMPORT(dump);
  UROCE_IMPORT(dump_close);
#undef UROCE_IMPORT
};

const Libpcap& libpcap() {
  static const Libpcap loaded;
  return loaded;
}

}  // namespace

PcapEncoder::PcapEncoder() {
  pcap_t* source = libpcap().open_dead_with_tstamp_precision(DLT_EN10MB, kSnapshotLength,
                                                             PCAP_TSTAMP_PRECISION_NANO);
  if (source != nullptr) {
    stream_ = fmemopen(output_.data(), output_.size(), "w");
    if (stream_ != nullptr) dumper_ = libpcap().dump_fopen(source, stream_);
    libpcap().close(source);
  }
  if (dumper_ == nullptr) fail(ENOMEM, "no memory to start a capture");
  const auto header = take_output();
  file_header_.assign(header.begin(), header.end());
}

PcapEncoder::~PcapEncoder() { libpcap().dump_close(dumper_); }

std::span<const std::byte> PcapEncoder::record(std::span<const std::byte> frame, size_t length) {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  const pcap_pkthdr header{{now.tv_sec, now.tv_nsec},
                           static_cast<bpf_u_int32>(frame.size()),
                           static_cast<bpf_u_int32>(length)};
  libpcap().dump(reinterpret_cast<u_char*>(dumper_), &header,
                 reinterpret_cast<const u_char*>(frame.data()));
  return take_output();
}

std::span<const std::byte> PcapEncoder::take_output() {
  const auto size = static_cast<size_t>(ftell(stream_));
  fseek(stream_, 0, SEEK_SET);  // which flushes
  return {output_.data(), size};
}

}  // namespace uroce::device
