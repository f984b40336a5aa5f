#pragma once

#include <cstdint>

/// The constants of Threefry-2x32 with 20 rounds (Salmon et al., 2011), which run in sets of four.
namespace wootz::threefry {

inline constexpr uint32_t kParity = 0x1BD11BDA;
inline constexpr int kSets = 5;
inline constexpr int kRotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};

}  // namespace wootz::threefry
