#include "cpu/conv/channels.h"

#include <cstring>

#include "core/dtype.h"

namespace wootz::cpu::conv {

Lanes choose_lanes(const ConvolutionProblem& problem, int64_t line) {
  const int64_t lanes = microkernels(problem.dtype).lanes;
  const auto filled = [&](int64_t count) {
    return count == 0 ? 0 : static_cast<double>(count) / static_cast<double>(round_up(count, lanes));
  };
  // The others load a vector for about every product and transpose their stages, at these speeds.
  constexpr double kGroupsSpeed = 0.45, kPixelsSpeed = 0.4;
  // Half vectors are bound by their loads.
  constexpr double kHalfSpeed = 1.6;
  const double channels = filled(problem.out_channels) * (2 * problem.out_channels <= lanes ? kHalfSpeed : 1);
  const double groups = kGroupsSpeed * filled(problem.groups), pixels = kPixelsSpeed * filled(line);
  if (channels >= std::max(groups, pixels)) return Lanes::Channels;
  return groups >= pixels ? Lanes::Groups : Lanes::Pixels;
}

Channels::Channels(const ConvolutionProblem& problem, Lanes across, bool pairs, int64_t most_columns)
    : code(microkernels(problem.dtype)),
      across(across),
      per_term(pairs && across == Lanes::Channels && code.copy_pairs != nullptr ? 2 : 1),
      item(static_cast<int64_t>(size_of(problem.dtype))),
      sum_item(static_cast<int64_t>(size_of(widened(problem.dtype)))),
      in_channels(problem.in_channels),
      out_channels(problem.out_channels),
      group_stride_(problem.group_stride),
      out_stride_(problem.out_stride),
      weight_strides_{problem.in_stride, across == Lanes::Groups ? group_stride_ : out_stride_},
      copy_(tile_copy(item)) {
  const Microkernels::Widths& widths =
      per_term == 2 ? code.multiply_pairs : code.multiply[static_cast<int>(across)];
  const int64_t widest = std::ranges::find(widths, nullptr) - widths.begin();
  const int64_t unit = across == Lanes::Pixels ? 1 : code.lanes;
  const auto add_panels = [&](int64_t group, int64_t channel, int64_t count) {
    const int64_t step = even_part(count, widest * unit, unit);
    for (int64_t done = 0; done < count; done += step) {
      const int64_t columns = std::min(step, count - done), vectors = ceil_div(columns, unit);
      const bool half = across == Lanes::Channels && per_term == 1 && 2 * columns <= unit;
      panels.push_back({group + (across == Lanes::Groups ? done : 0),
                        channel + (across == Lanes::Groups ? 0 : done), columns, vectors * unit,
                        half ? code.multiply_half : widths[vectors - 1], padded_columns});
      padded_columns += vectors * unit;
    }
  };

  // Small groups are staged together, in runs that are long enough for memory to stream.
  constexpr int64_t kShortestRun = 128;
  int64_t groups =
      std::clamp<int64_t>(kShortestRun / std::max(problem.in_channels, out_channels), 1, problem.groups);
  if (across == Lanes::Groups) groups = std::min(even_part(problem.groups, groups, unit), problem.groups);
  const int64_t channels =
      groups > 1 || across == Lanes::Groups ? out_channels : even_part(out_channels, most_columns, unit);
  for (int64_t group = 0; group < problem.groups; group += groups) {
    for (int64_t channel = 0; channel < out_channels; channel += channels) {
      Slice slice{group, std::min(groups, problem.groups - group), channel,
                  std::min(channels, out_channels - channel), panels.size()};
      if (across == Lanes::Groups) {
        for (int64_t i = 0; i < out_channels; ++i) add_panels(group, i, slice.groups);
      } else {
        for (int64_t i = 0; i < slice.groups; ++i) add_panels(group + i, channel, slice.channels);
      }
      slice.end_panel = panels.size();
      slices.push_back(slice);
    }
  }
}

Stage::Format Channels::format(int64_t channels) const {
  const int64_t all = slices[0].groups * channels;
  if (across == Lanes::Pixels) return {all, all, sum_item, code.lanes};
  return {all, across == Lanes::Groups ? channels : 1, sum_item};
}

int64_t Channels::weight_offset(const Panel& panel, int64_t tap_offset, int64_t channel) const {
  return (panel.group * group_stride_ + panel.channel * out_stride_ + tap_offset +
          channel * weight_strides_.line) *
         item;
}

void Channels::read_weights(char* lines, const char* weight, const Panel& panel, int64_t tap_offset,
                            int64_t channel, int64_t count) const {
  if (panel.count < panel.padded) std::memset(lines, 0, count * panel.padded * item);
  copy_(lines, {panel.padded, 1}, weight + weight_offset(panel, tap_offset, channel), weight_strides_, count,
        panel.count);
}

void Channels::write_weights(char* weight, char* lines, const Panel& panel, int64_t tap_offset,
                             int64_t channel, int64_t count) const {
  if (item != sum_item) code.narrow(lines, 0, lines, 0, 1, count * panel.padded);
  copy_(weight + weight_offset(panel, tap_offset, channel), weight_strides_, lines, {panel.padded, 1}, count,
        panel.count);
}

std::string_view Channels::name() const {
  constexpr std::string_view kNames[] = {"channels", "groups", "pixels"};
  return kNames[static_cast<int>(across)];
}

}  // namespace wootz::cpu::conv
