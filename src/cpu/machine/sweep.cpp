#include "cpu/machine/sweep.h"

#include <cstring>

#include "cpu/pages.h"

namespace wootz::cpu {

using Home = Place::Home;

char* Sweep::address_of(const Place& place, const Tile& tile) {
  switch (place.home) {
    case Home::Buffer:
      return tile.buffers[place.access.buffer] + place.offset +
             (place.access.offset + tile.offsets[place.access.strides]) *
                 static_cast<int64_t>(size_of(place.dtype));
    case Home::Scalars: return static_cast<char*>(const_cast<void*>(tile.scalars)) + place.offset;
    case Home::Product: return static_cast<char*>(const_cast<void*>(tile.product));
    default: return tile.scratch + place.offset;
  }
}

void Sweep::forget_staged(char* scratch) const {
  for (const int port : staged_) *reinterpret_cast<Staged*>(scratch + ports_[port].stage) = {};
}

char* Sweep::stage_in(const Port& port, const Tile& tile) const {
  const Place& place = port.place;
  char* elements = tile.scratch + port.stage + kCacheLine;
  if (port.output) return elements;
  const auto item = static_cast<int64_t>(size_of(place.dtype));
  const int64_t pitch = packed_ ? tile.lanes : port.line_bytes / item;
  const int64_t lines = pitch == 0 ? 1 : tile.lines;
  if (place.home == Home::Counter) {
    const int64_t first = place.access.offset + tile.offsets[place.access.strides];
    for (int64_t line = 0; line < lines; ++line) {
      machine_.count(elements + line * pitch * item, place.dtype, first + line * place.strides.line,
                     place.strides.lane, tile.lanes);
    }
    return elements;
  }
  const char* source = address_of(place, tile);
  auto& held = *reinterpret_cast<Staged*>(tile.scratch + port.stage);
  if (place.home == Home::Product || held.source != source || held.lines < lines ||
      held.lanes != tile.lanes) {
    port.copy(elements, {pitch, 1}, source, place.strides, lines, tile.lanes);
    held = {source, lines, tile.lanes};
  }
  return elements;
}

void Sweep::run(const Tile& tile) const {
  if (steps_.empty()) return;
  SmallVector<char*, 64> ports{nullptr};
  for (size_t i = 1; i < ports_.size(); ++i) {
    ports.push_back(ports_[i].stage >= 0 ? stage_in(ports_[i], tile) : address_of(ports_[i].place, tile));
  }
  if (packed_) {
    run_line(ports.data(), tile.lines * tile.lanes, tile);
  } else {
    for (int64_t line = 0; line < tile.lines; ++line) {
      ports[0] = reinterpret_cast<char*>(line);  // NOLINT(performance-no-int-to-ptr)
      run_line(ports.data(), tile.lanes, tile);
      for (const int port : moving_) ports[port] += ports_[port].line_bytes;
    }
  }
  for (const int index : staged_) {
    const Port& port = ports_[index];
    if (!port.output) continue;
    const int64_t pitch = packed_ ? tile.lanes : port.line_bytes / port.lane_bytes;
    port.copy(address_of(port.place, tile), port.place.strides, tile.scratch + port.stage + kCacheLine,
              {pitch, 1}, tile.lines, tile.lanes);
  }
}

void Sweep::run_line(char** ports, int64_t lanes, const Tile& tile) const {
  int64_t at = 0;
  if (aligned_ != 0 && lanes >= 4 * width_) {
    at = (-reinterpret_cast<intptr_t>(ports[aligned_]) & (kCacheLine - 1)) / ports_[aligned_].lane_bytes %
         width_;
    if (at > 0) run_partial(ports, 0, at, tile);
  }
  const int64_t rest = (lanes - at) & (width_ - 1);
  machine_.run(steps_.data(), ports, at, lanes - rest, width_);
  if (rest > 0) run_partial(ports, lanes - rest, rest, tile);
}

void Sweep::run_partial(char** ports, int64_t at, int64_t count, const Tile& tile) const {
  SmallVector<char*, 32> own;
  for (const int index : bounded_) {
    const Port& port = ports_[index];
    own.push_back(ports[index]);
    const char* first = ports[index] + at * port.lane_bytes;
    if (!port.output) {
      if (first + width_ * port.lane_bytes <= tile.buffers[port.place.access.buffer] + port.end) continue;
      std::memcpy(tile.scratch + port.stand_in, first, count * port.lane_bytes);
    }
    ports[index] = tile.scratch + port.stand_in - at * port.lane_bytes;
  }
  machine_.run(steps_.data(), ports, at, at + count, width_);
  for (size_t i = 0; i < own.size(); ++i) {
    const Port& port = ports_[bounded_[i]];
    ports[bounded_[i]] = own[i];
    if (port.output)
      std::memcpy(own[i] + at * port.lane_bytes, tile.scratch + port.stand_in, count * port.lane_bytes);
  }
}

}  // namespace wootz::cpu
