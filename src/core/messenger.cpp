#include "core/messenger.h"

#include <fmt/ranges.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>

#include "core/error.h"
#include "core/job.h"
#include "core/mpi_library.h"

namespace wootz {
namespace {

using Request = Mpi::Handle;

// The highest tag that every MPI has. It marks the last message of a process that exits.
constexpr int kFarewell = 32767;
// A waiting sender takes in no more than about this, or a fast producer could fill its memory.
constexpr size_t kMostEarlyBytes = size_t{1} << 30;

template <class Done>
void wait_until(Done done) {
  // About as long as a message takes between two running ranks. Beyond it, the other may need this core.
  constexpr int kSpins = 32;
  for (int64_t spins = 0; !done(); ++spins) {
    if (spins >= kSpins) std::this_thread::yield();
  }
}

bool is_done(Request& request) {
  int done = 0;
  Mpi::Status status{};
  mpi().check(mpi().test(&request, &done, &status), "move a message");
  return done != 0;
}

void finish(Request request) {
  wait_until([&] { return is_done(request); });
}

struct Envelope {
  int sender;
  int tag;
  size_t bytes;
};

/// A communicator of the whole job. Between two ranks, its messages keep their order.
class Channel {
 public:
  Channel() {
    mpi().check(mpi().comm_dup(mpi().world, &handle_), "make a communicator");
    mpi().check(mpi().comm_set_errhandler(handle_, mpi().errors_return), "make a communicator");
  }

  Request start_sending(int to, int tag, std::span<const char> bytes) const {
    Request request = 0;
    mpi().check(
        mpi().isend(bytes.data(), static_cast<int>(bytes.size()), mpi().byte, to, tag, handle_, &request),
        "send");
    return request;
  }

  /// The next message from `sender`, if it has come.
  std::optional<Envelope> peek(int sender) const {
    int found = 0, bytes = 0;
    Mpi::Status status{};
    mpi().check(mpi().iprobe(sender, Mpi::kAnyTag, handle_, &found, &status), "receive");
    if (found == 0) return std::nullopt;
    mpi().check(mpi().get_count(&status, mpi().byte, &bytes), "receive");
    return Envelope{status[mpi().source_field], status[mpi().source_field + 1], static_cast<size_t>(bytes)};
  }

  Envelope await(int sender) const {
    std::optional<Envelope> next;
    wait_until([&] { return (next = peek(sender)).has_value(); });
    return *next;
  }

  Request start_receiving(const Envelope& message, char* to) const {
    Request request = 0;
    mpi().check(mpi().irecv(to, static_cast<int>(message.bytes), mpi().byte, message.sender, message.tag,
                            handle_, &request),
                "receive");
    return request;
  }

  std::vector<char> take(const Envelope& message) const {
    std::vector<char> bytes(message.bytes);
    finish(start_receiving(message, bytes.data()));
    return bytes;
  }

 private:
  Mpi::Handle handle_ = 0;
};

/// A message that was taken in before it was asked for.
struct Early {
  Envelope envelope;
  std::vector<char> bytes;
};

/// This process's connection to the others.
struct Post {
  std::unique_lock<std::mutex> enter() {
    if (getpid() != process)
      fail<std::runtime_error>("a forked child cannot communicate: it is not one of the ranks");
    return std::unique_lock(lock);
  }

  int rank = 0;
  int size = 0;
  const pid_t process = getpid();
  std::mutex lock;
  /// Two, so that a send and its recv may lie on different sides of a collective.
  const Channel collectives, messages;
  std::deque<Early> early;
  size_t early_bytes = 0;
};

Post& post();

/// Any message but a farewell means that its sender counts on a rank that has left.
void end_job_unless_farewell(const Envelope& message) {
  if (message.tag == kFarewell) return;
  fmt::print(stderr, "wootz: rank {} exited without receiving what rank {} sent to it\n", post().rank,
             message.sender);
  std::fflush(nullptr);
  std::_Exit(EXIT_FAILURE);
}

/// MPI_Finalize waits for all ranks, even those that wait for this one. So a process that has failed skips
/// it, and `mpirun` ends the job. Any other first tells the rest that it has left, and listens until they all
/// have.
void leave_job(int status, void* /*unused*/) {
  Post& own = post();
  int finalized = 0;
  if (status != 0 || getpid() != own.process || !own.lock.try_lock()) return;
  if (mpi().finalized(&finalized) != 0 || finalized != 0) return;
  const std::array channels{&own.collectives, &own.messages};
  std::vector<Request> farewells;
  for (const Channel* channel : channels) {
    for (int step = 1; step < own.size; ++step)
      farewells.push_back(channel->start_sending((own.rank + step) % own.size, kFarewell, {}));
  }
  for (const Early& each : own.early) end_job_unless_farewell(each.envelope);
  for (size_t heard = own.early.size(); heard < farewells.size();) {
    const size_t before = heard;
    for (const Channel* channel : channels) {
      while (const std::optional<Envelope> message = channel->peek(mpi().any_source)) {
        end_job_unless_farewell(*message);
        channel->take(*message);
        ++heard;
      }
    }
    // Another rank may have hours of work left.
    if (heard == before) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  std::ranges::for_each(farewells, finish);
  mpi().finalize();
}

Post* connect() {
  int started = 0, threading = 0;
  mpi().check(mpi().initialized(&started), "start");
  if (started == 0)
    mpi().check(mpi().init_thread(nullptr, nullptr, Mpi::kThreadSerialized, &threading), "start");
  auto made = std::make_unique<Post>();
  mpi().check(mpi().comm_rank(mpi().world, &made->rank), "start");
  mpi().check(mpi().comm_size(mpi().world, &made->size), "start");
  if (made->size != job().size) {
    fail<std::runtime_error>(
        "mpirun started {} processes, but the MPI library sees {}: put the library of that mpirun on "
        "LD_LIBRARY_PATH",
        job().size, made->size);
  }
  // Whoever started MPI ends it.
  if (started == 0) on_exit(leave_job, nullptr);
  return made.release();
}

Post& post() {
  // Never destroyed: it is needed at exit.
  static Post* const instance = connect();
  return *instance;
}

/// The pieces in which `bytes` travels. There is always one, so that an empty message is checked too.
template <class Byte, class Move>
void in_pieces(std::span<Byte> bytes, Move move) {
  do {
    const std::span<Byte> piece = bytes.first(std::min<size_t>(bytes.size(), Messenger::kMostBytes));
    move(piece);
    bytes = bytes.subspan(piece.size());
  } while (!bytes.empty());
}

}  // namespace

int join_job() { return post().rank; }

Messenger::Messenger(const Team& team, std::string name, std::string_view operation)
    : team_(team), name_(std::move(name)) {
  const std::string all = fmt::format("{} among {}", operation, team.members);
  tag_ = static_cast<int>(XXH3_64bits(all.data(), all.size()) % kFarewell);
}

void Messenger::fail_for(int rank, int their_tag) const {
  if (their_tag == kFarewell) fail<std::runtime_error>("{}: rank {} has exited", name_, rank);
  fail<std::runtime_error>(
      "{}: rank {} is at another operation, or has another dtype, size or device: all ranks must evaluate "
      "the same communication in the same order",
      name_, rank);
}

void Messenger::exchange(const std::function<Parcel(int rank)>& parcel_for) const {
  const int size = team_.size();
  if (size == 1) return;
  const auto guard = post().enter();
  const Channel& channel = post().collectives;
  SmallVector<Request, 16> requests;
  // Each rank starts with its neighbour, so that no rank is the first target of all.
  for (int step = 1; step < size; ++step) {
    const int rank = (team_.rank + step) % size;
    requests.push_back(channel.start_sending(team_.members[rank], tag_, parcel_for(rank).out));
  }
  // If any two ranks disagree then each disagrees with some, so all throw here, with no message left over.
  std::optional<std::pair<int, int>> wrong;
  for (int step = size - 1; step > 0; --step) {
    const int rank = (team_.rank + step) % size;
    const std::span<char> in = parcel_for(rank).in;
    const Envelope message = channel.await(team_.members[rank]);
    if (message.tag == tag_ && message.bytes == in.size()) {
      requests.push_back(channel.start_receiving(message, in.data()));
      continue;
    }
    wrong = {rank, message.tag};
    if (message.tag != kFarewell) channel.take(message);
  }
  std::ranges::for_each(requests, finish);
  if (wrong) fail_for(wrong->first, wrong->second);
}

void Messenger::send(int rank, std::span<const char> bytes) const {
  Post& own = post();
  const auto guard = own.enter();
  in_pieces(bytes, [&](std::span<const char> piece) {
    Request request = own.messages.start_sending(team_.members[rank], tag_, piece);
    wait_until([&] {
      if (is_done(request)) return true;
      if (own.early_bytes >= kMostEarlyBytes) return false;
      if (const std::optional<Envelope> message = own.messages.peek(mpi().any_source)) {
        own.early.push_back({*message, own.messages.take(*message)});
        own.early_bytes += message->bytes;
      }
      return false;
    });
  });
}

void Messenger::receive(int rank, std::span<char> bytes) const {
  Post& own = post();
  const auto guard = own.enter();
  const int sender = team_.members[rank];
  in_pieces(bytes, [&](std::span<char> piece) {
    const auto early =
        std::ranges::find(own.early, sender, [](const Early& each) { return each.envelope.sender; });
    const Envelope message = early != own.early.end() ? early->envelope : own.messages.await(sender);
    if (message.tag != tag_ || message.bytes != piece.size()) fail_for(rank, message.tag);
    if (early == own.early.end()) return finish(own.messages.start_receiving(message, piece.data()));
    std::ranges::copy(early->bytes, piece.begin());
    own.early_bytes -= message.bytes;
    own.early.erase(early);
  });
}

}  // namespace wootz
