// One FFI call, as a target's signature reads it.
//
// A signature is a function that takes the operands and the results in their order, and says what
// each must be. A call may come from an export or be written by hand, so nothing in it is trusted.
//
//   void Scale(Call& call) {
//     const double factor = call.Float("factor");
//     const Array x = call.Operand("x", kFloats);
//     const Array y = call.Result("y", x.dtype, x.shape);
//     ComputeScale(call.Accept(), {.dtype = x.dtype, .factor = factor, .x = x.data, .y = y.data});
//   }
//   MIOPS_TARGET(miops_scale, Scale);
#pragma once

#include <initializer_list>

#include "platform/array.h"
#include "platform/device.h"

namespace miops {

// The dtypes that an operand or a result may have.
class DTypes {
 public:
  constexpr DTypes(DType only) : bits_(Bit(only)) {}
  constexpr DTypes(std::initializer_list<DType> dtypes) {
    for (const DType dtype : dtypes) bits_ |= Bit(dtype);
  }
  static constexpr DTypes Any() {
    DTypes all = DType::kBool;
    all.bits_ = ~uint64_t{0};
    return all;
  }

  constexpr bool Has(DType dtype) const { return (bits_ & Bit(dtype)) != 0; }
  std::string Names() const;

 private:
  static constexpr uint64_t Bit(DType dtype) { return uint64_t{1} << static_cast<int>(dtype); }

  uint64_t bits_ = 0;
};

constexpr DTypes kFloats = {DType::kFloat16, DType::kBfloat16, DType::kFloat32, DType::kFloat64};

class Call {
 public:
  // Each of these takes the next operand or result. A shape may hold kAnySize.
  Array Operand(const char* name, DTypes dtypes);
  Array Operand(const char* name, DTypes dtypes, const Shape& shape);
  Array Result(const char* name, DTypes dtypes);
  Array Result(const char* name, DTypes dtypes, const Shape& shape);

  // For optional ones, and lists.
  bool HasAnotherOperand() const { return operands_taken_ < operands_.size(); }
  bool HasAnotherResult() const { return results_taken_ < results_.size(); }
  size_t ResultCount() const { return results_.size(); }

  // Attributes are int64, float64, or lists of int64. One that nobody asks for is ignored.
  virtual bool HasAttribute(const char* name) const = 0;
  virtual int64_t Integer(const char* name) const = 0;
  virtual double Float(const char* name) const = 0;
  virtual Shape Integers(const char* name) const = 0;
  int64_t Integer(const char* name, int64_t least, int64_t most) const;
  bool Flag(const char* name) const { return Integer(name, 0, 1) == 1; }
  // For an enum whose values run from 0 to `last`.
  template <class Enum>
  Enum Choice(const char* name, Enum last) const {
    return static_cast<Enum>(Integer(name, 0, static_cast<int64_t>(last)));
  }

  // Ends the signature. It refuses any operand or result that is left, and gives the device.
  Device Accept() const;

 protected:
  Call(Device device, std::vector<Array> operands, std::vector<Array> results);
  ~Call() = default;

 private:
  Device device_;
  std::vector<Array> operands_, results_;
  size_t operands_taken_ = 0;
  size_t results_taken_ = 0;
};

}  // namespace miops
