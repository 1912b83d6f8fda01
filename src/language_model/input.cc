#include "language_model/input.h"

#include <algorithm>

namespace miops::language_model {

std::string Quoted(std::string_view text) {
  constexpr size_t kMostBytes = 60;
  std::string start(text.substr(0, kMostBytes));
  std::ranges::replace_if(start, [](unsigned char byte) { return byte < ' '; }, ' ');
  return "'" + start + (text.size() > kMostBytes ? "...'" : "'");
}

std::string_view Input::Peek(size_t size) {
  while (Waiting().size() < size && Refill()) continue;
  return Waiting().substr(0, size);
}

void Input::Await(size_t size) {
  const std::string_view bytes = Peek(size);
  if (bytes.size() < size) {
    throw BadFile("it is truncated after " + std::to_string(offset() + bytes.size()) + " bytes");
  }
}

std::string_view Input::TakeThrough(char last, size_t most) {
  size_t found = Waiting().find(last);
  while (found == std::string_view::npos && Waiting().size() < most && Refill()) {
    found = Waiting().find(last);
  }
  const std::string_view bytes = Waiting().substr(0, std::min(found, most - 1) + 1);
  taken_ += bytes.size();
  return bytes;
}

void Input::Skip(size_t size) {
  constexpr size_t kBytesAtOnce = 1 << 16;
  while (size > 0) size -= Take(std::min(size, kBytesAtOnce)).size();
}

bool Input::Refill() {
  buffer_.erase(0, taken_);
  dropped_ += taken_;
  taken_ = 0;
  const size_t before = buffer_.size();
  append_(buffer_);
  return buffer_.size() > before;
}

}  // namespace miops::language_model
