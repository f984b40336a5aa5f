#include "cpu/gemm/amx.h"

#ifdef __x86_64__
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace wootz::cpu::amx {

#ifdef __x86_64__
namespace {

struct alignas(64) Configuration {
  uint8_t palette = 1;
  uint8_t reserved[15] = {};
  uint16_t row_bytes[16] = {kRowBytes, kRowBytes, kRowBytes, kRowBytes,
                            kRowBytes, kRowBytes, kRowBytes, kRowBytes};
  uint8_t rows[16] = {kRows, kRows, kRows, kRows, kRows, kRows, kRows, kRows};
};

}  // namespace

bool usable() {
  // ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA. Every CPU that has tiles takes bfloat16 in them.
  constexpr long kRequestPermission = 0x1023, kTileData = 18;
  static const bool granted = syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return granted;
}

Session::Session() {
  static constexpr Configuration kWholeTiles;
  asm volatile("ldtilecfg %0" ::"m"(kWholeTiles));
}

Session::~Session() { asm volatile("tilerelease"); }
#else
bool usable() { return false; }
Session::Session() = default;
Session::~Session() = default;
#endif

}  // namespace wootz::cpu::amx
