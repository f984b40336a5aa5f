#pragma once

#include "cpu/conv/channels.h"

namespace wootz::cpu::conv {

/// What the methods for a weight's gradient share. A task sums one part of the pixels, for a slice
/// and a band of input channels, into the workspace; then the parts are added. The order of a sum
/// depends on the shapes alone.
class WeightGradient : public Method {
 public:
  bool run(const Arrays& arrays) const final;

 protected:
  /// The pixels come in `blocks`, and a band has at most about `widest_band` channels.
  WeightGradient(const ConvolutionProblem& problem, const Phase& phase, Channels channels, int64_t blocks,
                 int64_t widest_band);

  struct Task {
    int64_t part, first_block, end_block;
    int64_t first_channel, channels;
    const Slice& slice;
    /// At the first channels that it reads.
    char *input, *output;
  };
  /// Sets `sums_of` each of its panels. Returns what `Method::run` does.
  virtual bool compute(const Task& task, char* workspace) const = 0;
  /// They are a line of columns for each tap and each channel of the band.
  char* sums_of(const Task& task, const Panel& panel, char* workspace) const;

  Phase phase_;
  Channels channels_;
  int64_t band_, parts_;

 private:
  Task task_at(int64_t index, const Arrays& arrays) const;
  void finish(const Task& task, const Arrays& arrays) const;

  int64_t blocks_, tasks_per_part_, part_bytes_;
};

}  // namespace wootz::cpu::conv
