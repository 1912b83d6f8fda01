// A file's bytes, a piece at a time. Memory follows what has arrived, never what a header claims.
#pragma once

#include <cstring>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace miops::language_model {

// What is wrong with a file. The message may quote bytes that are not UTF-8.
struct BadFile : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

// The start of some text from a file, for a message.
std::string Quoted(std::string_view text);

// A view that it returns is valid until the next call.
class Input {
 public:
  // `append` adds the next bytes to a string, or none at the end of the file.
  explicit Input(std::function<void(std::string&)> append) : append_(std::move(append)) {}

  // The next `size` bytes, or all that are left if they are fewer.
  std::string_view Peek(size_t size);

  // The next `size` bytes, which must be there.
  std::string_view Take(size_t size) {
    if (buffer_.size() - taken_ < size) Await(size);
    taken_ += size;
    return {&buffer_[taken_ - size], size};
  }

  // The bytes through the next `last`. They stop without it at the end, or after `most` bytes.
  std::string_view TakeThrough(char last, size_t most);

  void Skip(size_t size);

  template <class T>
  T Read() {
    T value;
    memcpy(&value, Take(sizeof(T)).data(), sizeof(T));
    return value;
  }

  size_t offset() const { return dropped_ + taken_; }

 private:
  std::string_view Waiting() const { return std::string_view(buffer_).substr(taken_); }
  void Await(size_t size);
  bool Refill();

  std::function<void(std::string&)> append_;
  std::string buffer_;
  size_t dropped_ = 0;  // Bytes before the buffer.
  size_t taken_ = 0;    // Bytes of the buffer.
};

}  // namespace miops::language_model
