#pragma once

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
  /// Where a panel starts in the weight, and its step from column to column, in elements.
  int64_t weight_offset(const Panel& panel) const {
    return panel.group * group_stride + panel.channel * out_stride;
  }
  int64_t column_stride() const { return across == Lanes::Groups ? group_stride : out_stride; }
  std::string_view name() const;

  Microkernels code;
  Lanes across;
  /// How many input channels make one term.
  int64_t per_term;
  /// Bytes of an element and of a sum.
  int64_t item, sum_item;
  int64_t out_channels, group_stride, out_stride;
  std::vector<Panel> panels;
  /// The first is the largest.
  std::vector<Slice> slices;
  int64_t padded_columns = 0;
};

/// The lanes that waste the least. With a `line` of 0 pixels, those are not considered.
Lanes choose_lanes(const ConvolutionProblem& problem, int64_t line);

}  // namespace wootz::cpu::conv
