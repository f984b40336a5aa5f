// Preloaded under qemu, where this build of Highway's library does not detect the bfloat16 instructions.

#include <hwy/targets.h>

[[gnu::constructor]] static void assume_bfloat16() { hwy::SetSupportedTargetsForTest(HWY_ALL_NEON); }
