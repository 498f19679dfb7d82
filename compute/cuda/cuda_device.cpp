#include "compute/cuda/cuda_device.h"

#include <cstdlib>
#include <string_view>
#include <utility>

#include "compute/cuda/row_kernels.h"
#include "compute/cuda/status.h"
#include "config/error.h"

namespace oriel::cuda {
namespace {

const CardMatrix& on_card(const Matrix& matrix) { return static_cast<const CardMatrix&>(matrix); }

// A runtime starts on any driver of its major version, and it is the driver that builds graphs.
bool driver_captures_early_starts() {
  constexpr int kFirstDriver = 12030;
  return driver_version() >= kFirstDriver;
}

}  // namespace

// An fp32 checkpoint runs in bf16, which has its range: some models overflow f16.
CudaDevice::CudaDevice(Card card, DType weight_type, const GpuOptions& options)
    : card_(std::move(card)),
      options_(options),
      type_(weight_type == DType::kF16 ? DType::kF16 : DType::kBF16),
      dense_(card_, stream_, type_, options.deterministic) {
  // A build with no code for this card fails here, before any weight is loaded.
  const Buffer probe = allocate_on_card(sizeof(float));
  stream_.fill(probe.data(), probe.bytes(), std::byte{0});
  cuda::soft_cap(stream_, {probe.data(), DType::kF32, 1, 1, 1}, 1);
  stream_.wait();
  const char* const early = std::getenv("ORIEL_CUDA_EARLY_START");
  stream_.allow_early_starts(kernels_can_start_early() && driver_captures_early_starts() &&
                             (early == nullptr || std::string_view(early) != "0"));
}

std::string CudaDevice::description() const {
  return card_.name + " (CUDA, sm_" + std::to_string(card_.major * 10 + card_.minor) + ", " +
         (type_ == DType::kF16 ? "f16" : "bf16") + ")";
}

// The card has been opened, so this fails only after a fault, which the next call reports.
void CudaDevice::make_current() const noexcept {
  check_quietly(cudaSetDevice(card_.index), "turn to another GPU");
}

std::unique_ptr<Matrix> CudaDevice::load_matrix(const MatrixSource& source) {
  return dense_.load(source);
}

void CudaDevice::reserve(int rows, int sample_rows, int vocabulary) {
  sampler_.emplace(stream_, rows, sample_rows, vocabulary);
}

void CudaDevice::embed(const Matrix& table, DeviceSpan<const std::int32_t> ids, float scale,
                       bool accumulate, Tensor out) {
  dense_.embed(on_card(table), ids.data, scale, accumulate, out);
}

void CudaDevice::matmul(Tensor in, const Matrix& matrix, Tensor out) {
  dense_.multiply(in, on_card(matrix), out);
}

void CudaDevice::activated_matmul(Activation f, Tensor in, const Matrix& matrix, Tensor product,
                                  Tensor out) {
  dense_.multiply(f, in, on_card(matrix), product, out);
}

void CudaDevice::norm(Tensor in, const Norm& norm, Tensor out) {
  normalize(stream_, in, {}, norm, out);
}

void CudaDevice::add_norm(Tensor residual, Tensor delta, const Norm& norm, Tensor out) {
  normalize(stream_, residual, delta, norm, out);
}

void CudaDevice::activate(Activation f, Tensor in, Tensor out) {
  cuda::activate(stream_, f, in, out);
}

void CudaDevice::scaled_sum(float a, Tensor x, float b, Tensor y, Tensor out) {
  cuda::scaled_sum(stream_, a, x, b, y, out);
}

void CudaDevice::sigmoid_gate(Tensor gates, Tensor values) {
  cuda::sigmoid_gate(stream_, gates, values);
}

void CudaDevice::rotary_table(DeviceSpan<const std::int32_t> positions,
                              DeviceSpan<const float> frequencies, float scale, Tensor out) {
  expect(static_cast<std::size_t>(out.cols) == 2 * frequencies.size, "a frequency has two columns");
  fill_rotary_table(stream_, positions.data, frequencies.data, scale, out);
}

void CudaDevice::gather_rows(Tensor in, DeviceSpan<const std::int32_t> rows, Tensor out) {
  expect(in.type == type_ && out.type == type_, "gathered rows have the activation type");
  cuda::gather_rows(stream_, in, rows.data, out);
}

void CudaDevice::soft_cap(Tensor logits, float cap) { cuda::soft_cap(stream_, logits, cap); }

void CudaDevice::sample(Tensor logits, std::span<const SampleRow> rows,
                        std::span<ScoredToken> out) {
  sampler().sample(logits, rows, out);
}

Sampler& CudaDevice::sampler() {
  expect(sampler_.has_value(), "reserve comes before the first step");
  return *sampler_;
}

}  // namespace oriel::cuda
