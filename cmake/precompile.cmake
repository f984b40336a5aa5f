# Most files take longer to parse the standard library than to compile their own code.

# Precompiles it for `target`, with any further headers. A compiler cache could keep nothing that
# was built that way, so one takes its place.
function(wootz_precompile target)
  if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
    target_precompile_headers(${target} PRIVATE <algorithm> <atomic> <chrono> <complex> <deque> <filesystem>
      <functional> <map> <memory> <mutex> <numeric> <optional> <span> <unordered_map> <variant> <vector> ${ARGN})
  endif()
endfunction()
