// One FFI call, as the ops see it. XLA's own header is slow to compile, so only targets.cc and
// threads.cc include it.
#pragma once

#include <cstdint>
#include <functional>
#include <numeric>
#include <stdexcept>
#include <vector>

namespace miops {

enum class DType {
  kBool,
  kUint8,
  kInt32,
  kUint32,
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64,
  kOther
};

using Shape = std::vector<int64_t>;

// Ops report a failure by throwing, and the handler passes the message on to XLA.
inline void Require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

// A dense row-major buffer.
struct Array {
  void* data;
  DType dtype;
  int64_t element_bytes;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t size(int first_axis, int end_axis) const {
    Require(0 <= first_axis && first_axis <= end_axis && end_axis <= rank(), "axis out of range");
    return std::accumulate(shape.begin() + first_axis, shape.begin() + end_axis, int64_t{1},
                           std::multiplies<>());
  }
  int64_t size() const { return size(0, rank()); }
  int64_t bytes() const { return size() * element_bytes; }
  bool Holds(DType expected_dtype, int64_t expected_size) const {
    return dtype == expected_dtype && size() == expected_size;
  }
};

// A stream on a GPU, and XLA's thread pool on the CPU.
struct Device {
  void* handle;
};

class Call {
 public:
  Device device;
  std::vector<Array> operands;
  std::vector<Array> results;

  virtual int64_t Integer(const char* attribute) const = 0;
  virtual double Float(const char* attribute) const = 0;
  virtual Shape Integers(const char* attribute) const = 0;

 protected:
  ~Call() = default;
};

}  // namespace miops
