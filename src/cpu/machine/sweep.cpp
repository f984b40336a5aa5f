#include "cpu/machine/sweep.h"

#include <cstring>
#include <utility>

#include "cpu/pages.h"

namespace wootz::cpu {

namespace {

using Home = Place::Home;

Place stage_for(const Place& place, int64_t pitch, const Tile& tile) {
  return {.home = Home::Scratch, .dtype = place.dtype, .strides = {pitch, 1}, .part_stride = tile.lanes};
}

}  // namespace

char* Sweep::address_of(const Place& place, const Tile& tile) {
  switch (place.home) {
    case Home::Buffer:
      return tile.buffers[place.access.buffer] + place.offset +
             (place.access.offset + (place.access.strides < 0 ? 0 : tile.offsets[place.access.strides])) *
                 static_cast<int64_t>(size_of(place.dtype));
    case Home::Scalars: return static_cast<char*>(const_cast<void*>(tile.scalars)) + place.offset;
    case Home::Given: return static_cast<char*>(const_cast<void*>(tile.given)) + place.offset;
    default: return tile.scratch + place.offset;
  }
}

void Sweep::forget_staged(char* scratch) const {
  for (const int port : staged_) *reinterpret_cast<Staged*>(scratch + ports_[port].stage) = {};
}

int64_t Sweep::stage_pitch(const Port& port, const Tile& tile) const {
  return packed_ ? parts_ * tile.lanes : port.line_bytes / port.lane_bytes;
}

void Sweep::copy_parts(TileCopy copy, char* target, const Place& to, const char* source, const Place& from,
                       int64_t lines, int64_t lanes) const {
  const auto item = static_cast<int64_t>(size_of(to.dtype));
  for (int64_t part = 0; part < parts_; ++part) {
    copy(target + part * to.part_stride * item, to.strides, source + part * from.part_stride * item,
         from.strides, lines, lanes);
  }
}

char* Sweep::stage_in(const Port& port, const Tile& tile) const {
  const Place& place = port.place;
  char* elements = tile.scratch + port.stage + kCacheLine;
  if (port.output) return elements;
  const int64_t lines = port.line_bytes == 0 ? 1 : tile.lines;
  auto& held = *reinterpret_cast<Staged*>(tile.scratch + port.stage);
  const char* source = place.home == Home::Counter ? nullptr : address_of(place, tile);
  const int64_t first = source != nullptr ? 0 : place.access.offset + tile.offsets[place.access.strides];
  const bool lasts = place.home == Home::Buffer || place.home == Home::Counter;
  if (lasts && held.source == source && held.first == first && held.lines >= lines &&
      held.lanes == tile.lanes)
    return elements;
  held = {source, first, lines, tile.lanes};
  if (port.lane_bytes == 0) {
    // A counter that stays the same along a line has one element for each.
    machine_.count(elements, 0, place.dtype, first, {0, place.strides.line}, 1, lines);
    return elements;
  }
  const int64_t pitch = stage_pitch(port, tile);
  if (place.home == Home::Counter && parts_ > 1) {
    for (int64_t line = 0; line < lines; ++line) {
      machine_.count(elements + line * pitch * static_cast<int64_t>(size_of(place.dtype)), tile.lanes,
                     place.dtype, first + line * place.strides.line, {place.part_stride, place.strides.lane},
                     parts_, tile.lanes);
    }
  } else if (place.home == Home::Counter) {
    machine_.count(elements, pitch, place.dtype, first, place.strides, lines, tile.lanes);
  } else {
    copy_parts(port.copy, elements, stage_for(place, pitch, tile), source, place, lines, tile.lanes);
  }
  return elements;
}

void Sweep::run(const Tile& tile) const {
  if (move_ != nullptr) {
    const Place &from = ports_[1].place, &to = ports_[2].place;
    return copy_parts(move_, address_of(to, tile), to, address_of(from, tile), from, tile.lines, tile.lanes);
  }
  if (steps_.empty()) return;
  Pointers ports{nullptr};
  for (size_t i = 1; i < ports_.size(); ++i) {
    ports.push_back(ports_[i].stage >= 0 ? stage_in(ports_[i], tile) : address_of(ports_[i].place, tile));
  }
  const int64_t lines = packed_ ? 1 : tile.lines;
  const int64_t lanes = packed_ ? tile.lines * parts_ * tile.lanes : tile.lanes;
  const bool near_end = std::ranges::any_of(bounded_, [&](int index) {
    const Port& port = ports_[index];
    return runs_over(port, ports[index] + std::max<int64_t>((lines - 1) * port.line_bytes, 0), lanes - 1,
                     tile);
  });
  for (int64_t line = 0; line < lines; ++line) {
    ports[0] = reinterpret_cast<char*>(line);  // NOLINT(performance-no-int-to-ptr)
    int64_t head = 0;
    if (aligned_ != 0 && lanes >= 2 * width_) {
      head = (-reinterpret_cast<intptr_t>(ports[aligned_]) & (kCacheLine - 1)) / ports_[aligned_].lane_bytes %
             width_;
      machine_.run(steps_.data(), ports.data(), 0, head, width_);
    }
    const int64_t rest = near_end ? (lanes - head) & (width_ - 1) : 0;
    machine_.run(steps_.data(), ports.data(), head, lanes - rest, width_);
    if (rest > 0) run_last_round(ports, lanes - rest, rest, tile, line > 0 && aligned_ == 0);
    for (const int port : moving_) ports[port] += ports_[port].line_bytes;
  }
  for (const int index : staged_) {
    const Port& port = ports_[index];
    if (!port.output) continue;
    copy_parts(port.copy, address_of(port.place, tile), port.place, tile.scratch + port.stage + kCacheLine,
               stage_for(port.place, stage_pitch(port, tile), tile), tile.lines, tile.lanes);
  }
}

bool Sweep::runs_over(const Port& port, const char* line, int64_t at, const Tile& tile) const {
  return line + (at + width_) * port.lane_bytes > tile.buffers[port.place.access.buffer] + port.end;
}

void Sweep::run_last_round(Pointers& ports, int64_t at, int64_t count, const Tile& tile, bool again) const {
  struct Replaced {
    int index;
    char* own;
  };
  SmallVector<Replaced> replaced;
  for (const int index : bounded_) {
    const Port& port = ports_[index];
    if (!runs_over(port, ports[index], at, tile)) continue;
    if (!again || port.line_bytes != 0)
      std::memcpy(tile.scratch + port.stand_in, ports[index] + at * port.lane_bytes, count * port.lane_bytes);
    replaced.push_back(
        {index, std::exchange(ports[index], tile.scratch + port.stand_in - at * port.lane_bytes)});
  }
  machine_.run(steps_.data(), ports.data(), at, at + count, width_);
  for (const auto& [index, own] : replaced) ports[index] = own;
}

}  // namespace wootz::cpu
