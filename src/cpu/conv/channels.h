#pragma once

#include "core/util.h"
#include "cpu/conv/stage.h"

namespace wootz::cpu::conv {

/// The columns of one call of a microkernel: `count` output channels of a group or, with
/// `Lanes::Groups`, one output channel of `count` groups.
struct Panel {
  int64_t group, channel, count;
  /// `count`, in whole vectors if it runs across lanes.
  int64_t padded;
  Microkernels::Multiply multiply;
  /// The padded columns of all the panels before it.
  int64_t position;
};

/// Output channels that are computed from one stage: a part of a group, or whole groups.
struct Slice {
  int64_t group, groups, channel, channels;
  size_t first_panel, end_panel;
};

/// How the channels of a convolution are laid across lanes, panels and tasks.
struct Channels {
  /// With `pairs`, terms are multiplied two at a time if the CPU can. A slice has at most about
  /// `most_columns` output channels.
  Channels(const ConvolutionProblem& problem, Lanes across, bool pairs, int64_t most_columns);

  /// Of a stage with `channels` of each group of a slice.
  Stage::Format format(int64_t channels) const;
  /// The first output channel of a slice, and of a panel within its slice.
  int64_t start(const Slice& slice) const { return slice.group * out_channels + slice.channel; }
  int64_t start(const Slice& slice, const Panel& panel) const {
    return panel.group * out_channels + panel.channel - start(slice);
  }
  std::span<const Panel> panels_of(const Slice& slice) const {
    return std::span(panels).subspan(slice.first_panel, slice.end_panel - slice.first_panel);
  }
  int64_t padded_columns_of(const Slice& slice) const {
    const Panel& last = panels[slice.end_panel - 1];
    return last.position + last.padded - panels[slice.first_panel].position;
  }
  int64_t widest_panel() const { return std::ranges::max(panels, {}, &Panel::padded).padded; }
  std::string_view name() const;

  /// Each moves a line of a panel's columns for `count` input channels from `channel` on, at the tap
  /// that is `tap_offset` elements into the weight. Lines are read in the dtype, and written from sums.
  void read_weights(char* lines, const char* weight, const Panel& panel, int64_t tap_offset, int64_t channel,
                    int64_t count) const;
  void write_weights(char* weight, char* lines, const Panel& panel, int64_t tap_offset, int64_t channel,
                     int64_t count) const;

  Microkernels code;
  Lanes across;
  /// How many products make one term.
  int64_t per_term;
  /// Bytes of an element and of a sum.
  int64_t item, sum_item;
  int64_t in_channels, out_channels;
  std::vector<Panel> panels;
  /// The first is the largest.
  std::vector<Slice> slices;
  int64_t padded_columns = 0;

 private:
  int64_t weight_offset(const Panel& panel, int64_t tap_offset, int64_t channel) const;

  int64_t group_stride_, out_stride_;
  TileStrides weight_strides_;
  TileCopy copy_;
};

/// The size, in whole `unit`s, of the fewest equal parts of `count` that have at most about `most`.
inline int64_t even_part(int64_t count, int64_t most, int64_t unit) {
  return round_up(ceil_div(count, ceil_div(count, round_up(most, unit))), unit);
}

/// The lanes that waste the least. With a `line` of 0 pixels, those are not considered.
Lanes choose_lanes(const ConvolutionProblem& problem, int64_t line);

}  // namespace wootz::cpu::conv
