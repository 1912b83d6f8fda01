// A buffer of an FFI call, and its dtype and shape.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

namespace miops {

// Ops report a bad call by throwing. The handler adds the target's name, and passes it on to XLA.
inline void Require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

// The values are XLA's. An array may have one that is not named here, such as complex64.
enum class DType {
  kBool = 1,
  kInt32 = 4,
  kUint8 = 6,
  kUint32 = 8,
  kFloat16 = 10,
  kFloat32 = 11,
  kFloat64 = 12,
  kBfloat16 = 16,
};

std::string NameOf(DType dtype);
// 0 for a dtype whose elements are not whole bytes, or that is newer than this code.
int64_t BytesOf(DType dtype);

using Shape = std::vector<int64_t>;

// In a shape that a signature asks for, this matches any size.
constexpr int64_t kAnySize = -1;

// The axes of `leading`, and then those of `more`.
Shape Append(Shape leading, const Shape& more);
std::string ToString(const Shape& shape);

// Whether every size is at least 0, and the product of any of them is at most 2^60. An array with
// an empty axis needs no memory, so its other sizes could be anything.
bool IsCountable(const Shape& shape);
// The product of the sizes of a countable shape, on axes [first_axis, end_axis).
int64_t CountElements(const Shape& shape, int first_axis, int end_axis);

// A dense row-major buffer.
struct Array {
  void* data;
  DType dtype;
  int64_t element_bytes;
  Shape shape;

  // For errors, as in "operand 1 (labels)".
  const char* role = "";
  size_t position = 0;
  const char* name = "";

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t size(int first_axis, int end_axis) const {
    return CountElements(shape, first_axis, end_axis);
  }
  int64_t size() const { return size(0, rank()); }
  int64_t bytes() const { return size() * element_bytes; }

  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }

  // The size of an axis, counted as in Python: -1 is the last. An axis that it lacks is an error.
  int64_t SizeOfAxis(int axis) const;
  // The shape up to that axis, like shape[:axis]. Too few axes are an error.
  Shape AxesBefore(int axis) const;

  // Throws "operand 1 (labels) must <rule>, but is int32[8, 2]".
  [[noreturn]] void Refuse(const std::string& rule) const;
  void Must(bool holds, const char* rule) const {
    if (!holds) Refuse(rule);
  }
};

}  // namespace miops
