// Binds the ops to XLA's FFI. Exported programs name these targets, so their names, operands,
// results and attributes are a public interface.
#include "targets.h"

#include "cat/cat.h"
#include "ctc/align.h"
#include "ctc/ctc.h"
#include "dropout/dropout.h"
#include "platform/call.h"
#include "soft_margin/soft_margin.h"
#include "xla/ffi/api/ffi.h"

namespace miops {
namespace {

namespace ffi = xla::ffi;

#if defined(MIOPS_GPU)
using Context = ffi::PlatformStream<void*>;
Device DeviceOf(void* stream) { return {stream}; }
constexpr std::initializer_list<ffi::Traits> kTraits = {ffi::Traits::kCmdBufferCompatible};
#else
using Context = ffi::ThreadPool;
Device DeviceOf(ffi::ThreadPool& pool) { return {&pool}; }
constexpr std::initializer_list<ffi::Traits> kTraits = {};
#endif

DType ToDType(ffi::DataType type) {
  switch (type) {
    case ffi::PRED:
      return DType::kBool;
    case ffi::U8:
      return DType::kUint8;
    case ffi::S32:
      return DType::kInt32;
    case ffi::U32:
      return DType::kUint32;
    case ffi::F16:
      return DType::kFloat16;
    case ffi::BF16:
      return DType::kBfloat16;
    case ffi::F32:
      return DType::kFloat32;
    case ffi::F64:
      return DType::kFloat64;
    default:
      return DType::kOther;
  }
}

Array ToArray(const ffi::AnyBuffer& buffer) {
  const auto shape = buffer.dimensions();
  return {buffer.untyped_data(), ToDType(buffer.element_type()),
          static_cast<int64_t>(ffi::ByteWidth(buffer.element_type())),
          Shape(shape.begin(), shape.end())};
}

template <class T>
T Unwrap(ffi::ErrorOr<T> decoded) {
  if (decoded.has_error()) throw std::invalid_argument(decoded.error().message());
  return *decoded;
}

class FfiCall final : public Call {
 public:
  FfiCall(Device where, ffi::RemainingArgs args, ffi::RemainingRets rets, ffi::Dictionary attrs)
      : attributes_(attrs) {
    device = where;
    for (size_t i = 0; i < args.size(); ++i) {
      operands.push_back(ToArray(Unwrap(args.get<ffi::AnyBuffer>(i))));
    }
    for (size_t i = 0; i < rets.size(); ++i) {
      results.push_back(ToArray(*Unwrap(rets.get<ffi::AnyBuffer>(i))));
    }
  }

  int64_t Integer(const char* name) const override {
    return Unwrap(attributes_.get<int64_t>(name));
  }
  double Float(const char* name) const override { return Unwrap(attributes_.get<double>(name)); }
  Shape Integers(const char* name) const override {
    const auto values = Unwrap(attributes_.get<ffi::Span<const int64_t>>(name));
    return Shape(values.begin(), values.end());
  }

 private:
  ffi::Dictionary attributes_;
};

template <void (*kOp)(const Call&)>
ffi::Error Run(ffi::CtxDecoding<Context>::Type context, ffi::RemainingArgs args,
               ffi::RemainingRets rets, ffi::Dictionary attrs) {
  try {
    kOp(FfiCall(DeviceOf(context), args, rets, attrs));
    return ffi::Error::Success();
  } catch (const std::invalid_argument& error) {
    return ffi::Error::InvalidArgument(std::string("jax_miops: ") + error.what());
  } catch (const std::exception& error) {
    return ffi::Error::Internal(std::string("jax_miops: ") + error.what());
  }
}

template <void (*kOp)(const Call&)>
XLA_FFI_Error* Handler(XLA_FFI_CallFrame* frame) {
  static const auto* const handler = ffi::Ffi::Bind()
                                         .Ctx<Context>()
                                         .RemainingArgs()
                                         .RemainingRets()
                                         .Attrs()
                                         .To(Run<kOp>, kTraits)
                                         .release();
  return handler->Call(frame);
}

}  // namespace

// Dropout is its own transpose. Its gradient has separate names so that XLA cannot merge the two
// calls and keep the mask alive between them.
std::map<std::string, XLA_FFI_Handler*> Targets() {
  return {
      {"miops_soft_margin", Handler<soft_margin::Loss>},
      {"miops_soft_margin_bwd", Handler<soft_margin::Gradient>},
      {"miops_cat", Handler<cat::Join>},
      {"miops_cat_bwd", Handler<cat::Split>},
      {"miops_dropout", Handler<dropout::Apply>},
      {"miops_dropout_bwd", Handler<dropout::Apply>},
      {"miops_dropout_mask", Handler<dropout::Mask>},
      {"miops_dropout_mask_bwd", Handler<dropout::Mask>},
      {"miops_ctc", Handler<ctc::Loss>},
      {"miops_ctc_bwd", Handler<ctc::Gradient>},
      {"miops_ctc_align", Handler<ctc::Align>},
  };
}

}  // namespace miops
