#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

namespace wootz {

/// The processes of a group. A team is never destroyed.
struct Team {
  int size() const { return static_cast<int>(members.size()); }

  /// Their ranks in the whole job.
  std::vector<int> members;
  /// This process's place among them.
  int rank;
  /// NCCL's communicator; null if the GPU's arrays go through the host.
  void* nccl = nullptr;
};

/// Starts MPI, unless that is done, and returns this process's rank in the job. It waits for the others.
int join_job();

/// Moves the bytes of one operation between the members of a team, over MPI.
///
/// Each message is tagged with a hash of the operation. So when ranks disagree about what comes next, or one
/// has exited, the others throw std::runtime_error and do not mix up data or wait for ever.
class Messenger {
 public:
  /// The most bytes that an exchange moves each way between two ranks. MPI counts in ints.
  static constexpr int64_t kMostBytes = int64_t{1} << 30;

  struct Parcel {
    std::span<const char> out;
    std::span<char> in;
  };

  /// `name` starts errors. `operation` must be the same on both sides of a message.
  Messenger(const Team& team, std::string name, std::string_view operation);

  /// Sends to every other member and receives from it, as `parcel_for` its rank says.
  void exchange(const std::function<Parcel(int rank)>& parcel_for) const;
  /// While it waits, it takes in what others send here, so that all ranks may send before any receives.
  void send(int rank, std::span<const char> bytes) const;
  void receive(int rank, std::span<char> bytes) const;

 private:
  [[noreturn]] void fail_for(int rank, int their_tag) const;

  const Team& team_;
  std::string name_;
  int tag_;
};

}  // namespace wootz
